# VCTree with SCR, estimated from the embeddings alone (Table 4)
_BASE_: ../vctree_scr/sgcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr_emb/sgcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      SCR:
        ESTIMATE: emb
