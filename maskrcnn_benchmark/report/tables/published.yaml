# Figures in percent, quoted from Kang and Yoo, Skew Class-Balanced Re-Weighting for Unbiased Scene Graph
# Generation (2023). A row and a setting name the config configs/paper/ROW/SETTING.yaml.
1:
  title: Recall and mean recall on Visual Genome
  metrics: [mR@20, mR@50, mR@100, R@20, R@50, R@100]
  note: The paper also lists MOTIFS and VCTree as first published, on a VGG-16 detector. Its PPDL rows are beside our approximation.
  rows:
    imp:
      predcls: [null, 9.8, 10.5, 52.7, 59.3, 61.3]
      sgcls: [null, 5.8, 6.0, 31.7, 34.6, 35.4]
      sgdet: [null, 3.8, 4.8, 14.6, 20.7, 24.5]
    freq:
      predcls: [8.3, 13.0, 16.0, 53.6, 60.6, 62.2]
      sgcls: [5.1, 7.2, 8.5, 29.3, 32.3, 32.9]
      sgdet: [4.5, 6.1, 7.1, 20.1, 26.2, 30.1]
    kern:
      predcls: [null, 17.7, 19.2, null, 65.8, 67.6]
      sgcls: [null, 9.4, 10.0, null, 36.7, 37.4]
      sgdet: [null, 6.4, 7.3, null, 27.1, 29.8]
    msdn:
      predcls: [null, 15.9, 17.5, null, 64.6, 66.6]
      sgcls: [null, 9.3, 9.7, null, 38.4, 39.8]
      sgdet: [null, 6.1, 7.2, null, 31.9, 36.6]
    grcnn:
      predcls: [null, 16.4, 17.2, null, 64.8, 66.7]
      sgcls: [null, 9.0, 9.5, null, 38.5, 37.0]
      sgdet: [null, 5.8, 6.6, null, 29.7, 32.8]
    bgnn:
      predcls: [null, 30.4, 32.9, null, 59.2, 61.3]
      sgcls: [null, 14.3, 16.5, null, 37.4, 38.5]
      sgdet: [null, 10.7, 12.6, null, 31.0, 35.8]
    dt2_acbs:
      predcls: [null, 35.9, 39.7, null, 23.3, 25.6]
      sgcls: [null, 24.8, 27.5, null, 16.2, 17.6]
      sgdet: [null, 22.0, 24.4, null, 15.0, 16.3]
    motifs:
      predcls: [11.5, 14.6, 15.8, 59.5, 66.0, 67.9]
      sgcls: [6.5, 8.0, 8.5, 35.8, 39.1, 39.9]
      sgdet: [4.1, 5.5, 6.8, 25.1, 32.1, 36.9]
    motifs_tde:
      predcls: [18.5, 25.5, 29.1, 33.6, 46.2, 51.4]
      sgcls: [9.8, 13.1, 14.9, 21.7, 27.7, 29.9]
      sgdet: [5.8, 8.2, 9.8, 12.4, 16.9, 20.3]
    motifs_pcpl:
      predcls: [null, 24.3, 26.1, null, 54.7, 56.5]
      sgcls: [null, 12.0, 12.7, null, 35.3, 36.1]
      sgdet: [null, 10.7, 12.6, null, 27.8, 31.7]
    motifs_cogtree:
      predcls: [20.9, 26.4, 29.0, 31.1, 35.6, 36.8]
      sgcls: [12.1, 14.9, 16.1, 19.4, 21.6, 22.2]
      sgdet: [7.9, 10.4, 11.8, 15.7, 20.0, 22.1]
    motifs_dlfe:
      predcls: [22.1, 26.9, 28.8, null, 52.5, 54.2]
      sgcls: [12.8, 15.2, 15.9, null, 32.3, 33.1]
      sgdet: [8.6, 11.7, 13.8, null, 25.4, 29.4]
    motifs_bpl_sa:
      predcls: [24.8, 29.7, 31.7, null, 50.7, 52.5]
      sgcls: [14.0, 16.5, 17.5, null, 30.1, 31.0]
      sgdet: [10.7, 13.5, 15.6, null, 23.0, 26.9]
    motifs_ppdl:
      predcls: [null, 32.2, 33.3, null, 47.2, 47.6]
      sgcls: [null, 17.5, 18.2, null, 28.4, 29.3]
      sgdet: [null, 11.4, 13.5, null, 21.2, 23.9]
    motifs_nice:
      predcls: [null, 29.9, 32.3, null, 55.1, 57.2]
      sgcls: [null, 16.6, 17.9, null, 33.1, 34.0]
      sgdet: [null, 12.2, 14.4, null, 27.8, 31.8]
    motifs_scr:
      predcls: [25.9, 31.5, 33.6, 51.0, 57.9, 60.1]
      sgcls: [14.2, 17.1, 18.2, 27.1, 31.0, 32.3]
      sgdet: [9.6, 13.5, 15.9, 18.1, 25.1, 29.5]
    vctree:
      predcls: [11.7, 14.9, 16.1, 59.8, 66.2, 68.1]
      sgcls: [6.2, 7.5, 7.9, 37.0, 40.5, 41.4]
      sgdet: [4.2, 5.7, 6.9, 24.7, 31.5, 36.2]
    vctree_tde:
      predcls: [18.4, 25.4, 28.7, 36.2, 47.2, 51.6]
      sgcls: [8.9, 12.2, 14.0, 19.9, 25.4, 27.9]
      sgdet: [6.9, 9.3, 11.1, 14.0, 19.4, 23.2]
    vctree_pcpl:
      predcls: [null, 22.8, 24.5, null, 56.9, 58.7]
      sgcls: [null, 15.2, 16.1, null, 40.6, 41.7]
      sgdet: [null, 10.8, 12.6, null, 26.6, 30.3]
    vctree_cogtree:
      predcls: [22.0, 27.6, 29.7, 39.0, 44.0, 45.4]
      sgcls: [15.4, 18.8, 19.9, 27.8, 30.9, 31.7]
      sgdet: [7.8, 10.4, 12.1, 14.0, 18.2, 20.4]
    vctree_dlfe:
      predcls: [20.8, 25.3, 27.1, null, 51.8, 53.5]
      sgcls: [15.8, 18.9, 20.0, null, 33.5, 34.6]
      sgdet: [8.6, 11.8, 13.8, null, 22.7, 26.3]
    vctree_bpl_sa:
      predcls: [26.2, 30.6, 32.6, null, 50.0, 51.8]
      sgcls: [17.2, 20.1, 21.2, null, 34.0, 35.0]
      sgdet: [10.6, 13.5, 15.7, null, 21.7, 25.5]
    vctree_ppdl:
      predcls: [null, 33.3, 33.8, null, 47.6, 48.0]
      sgcls: [null, 14.3, 15.7, null, 32.1, 33.0]
      sgdet: [null, 11.3, 13.3, null, 20.1, 22.9]
    vctree_nice:
      predcls: [null, 30.7, 33.0, null, 55.0, 56.9]
      sgcls: [null, 19.9, 21.3, null, 37.8, 39.0]
      sgdet: [null, 11.9, 14.1, null, 27.0, 30.8]
    vctree_scr_lambda_0.03:
      predcls: [27.7, 33.5, 35.5, 49.7, 56.4, 58.3]
      sgcls: [15.4, 18.9, 20.1, 26.7, 30.6, 31.9]
      sgdet: [10.3, 13.8, 16.3, 18.1, 25.0, 29.4]
    sg_transformer:
      predcls: [14.8, 19.2, 20.5, 58.5, 65.0, 66.7]
      sgcls: [8.9, 11.6, 12.6, 35.6, 38.9, 39.8]
      sgdet: [5.6, 7.7, 9.0, 24.0, 30.3, 33.3]
    sg_transformer_cogtree:
      predcls: [22.9, 28.4, 31.0, 34.1, 38.4, 39.7]
      sgcls: [13.0, 15.7, 16.7, 20.8, 22.9, 23.4]
      sgdet: [7.9, 11.1, 12.7, 15.1, 19.5, 21.7]
    sg_transformer_scr:
      predcls: [27.0, 32.2, 34.5, 45.3, 52.7, 55.0]
      sgcls: [14.9, 17.7, 18.7, 25.1, 28.9, 30.2]
      sgdet: [10.4, 13.4, 15.0, 17.7, 23.2, 26.2]
2:
  title: Zero-shot recall on Visual Genome
  metrics: [zR@50, zR@100]
  rows:
    motifs:
      predcls: [10.9, 14.5]
      sgcls: [2.2, 3.0]
      sgdet: [0.1, 0.2]
    motifs_reweight:
      predcls: [0.7, 0.9]
      sgcls: [0.1, 0.1]
      sgdet: [0.0, 0.0]
    motifs_tde:
      predcls: [14.4, 18.2]
      sgcls: [3.4, 4.5]
      sgdet: [2.3, 2.9]
    motifs_cogtree:
      predcls: [2.4, 4.0]
      sgcls: [0.9, 1.5]
      sgdet: [0.3, 0.6]
    motifs_scr:
      predcls: [18.0, 21.1]
      sgcls: [5.1, 5.9]
      sgdet: [2.4, 3.8]
    vctree:
      predcls: [10.8, 14.3]
      sgcls: [1.9, 2.6]
      sgdet: [0.2, 0.7]
    vctree_tde:
      predcls: [14.3, 17.6]
      sgcls: [3.2, 4.0]
      sgdet: [2.6, 3.2]
    vctree_cogtree:
      predcls: [3.3, 5.0]
      sgcls: [2.1, 2.6]
      sgdet: [0.4, 0.6]
    vctree_scr_lambda_0.03:
      predcls: [17.6, 20.4]
      sgcls: [4.5, 5.2]
      sgdet: [2.5, 3.5]
    sg_transformer:
      predcls: [4.1, 6.3]
      sgcls: [1.6, 2.3]
      sgdet: [0.2, 0.5]
    sg_transformer_cogtree:
      predcls: [5.2, 7.3]
      sgcls: [2.3, 3.0]
      sgdet: [0.3, 0.5]
    sg_transformer_scr:
      predcls: [16.4, 19.6]
      sgcls: [4.6, 5.3]
      sgdet: [2.0, 3.2]
    bgnn_plain:
      predcls: [15.0, 18.0]
      sgcls: [4.5, 5.4]
      sgdet: [4.5, 5.3]
    bgnn_cogtree:
      predcls: [13.4, 16.1]
      sgcls: [5.0, 5.7]
      sgdet: [0.5, 0.8]
    bgnn_scr:
      predcls: [16.3, 19.5]
      sgcls: [4.9, 5.9]
      sgdet: [1.9, 3.0]
3:
  title: SGDet on Open Images
  metrics: [mR@50, R@50, wmAP_rel, wmAP_phr, score_wtd]
  note: The paper's score_wtd for bgnn_scr on V4 repeats its wmAP_phr; its own formula gives 48.56.
  rows:
    reldn:
      open_images_v4: [70.4, 75.66, 36.13, 39.91, 45.21]
      open_images_v6: [33.98, 73.08, 32.16, 33.39, 40.84]
    motifs:
      open_images_v6: [32.68, 71.63, 29.91, 31.59, 38.93]
    motifs_tde:
      open_images_v6: [35.47, 69.3, 30.74, 32.8, 39.27]
    vctree:
      open_images_v6: [33.91, 74.08, 34.16, 33.11, 40.21]
    gps_net:
      open_images_v4: [69.5, 74.65, 35.02, 39.4, 44.7]
      open_images_v6: [35.26, 74.81, 32.85, 33.98, 41.69]
    bgnn:
      open_images_v4: [72.11, 75.46, 37.76, 41.7, 46.87]
      open_images_v6: [40.45, 74.98, 33.51, 34.15, 42.06]
    bgnn_scr:
      open_images_v4: [72.2, 75.48, 38.64, 45.01, 45.01]
      open_images_v6: [42.43, 75.21, 33.98, 35.13, 42.66]
4:
  title: SCR's three estimates
  metrics: [mR@100, zR@100, R@100]
  rows:
    vctree_scr_freq:
      predcls: [31.6, 22.2, 60.0]
      sgcls: [16.9, 6.2, 35.4]
      sgdet: [13.3, 3.5, 31.6]
    vctree_scr_emb:
      predcls: [33.3, 21.1, 60.1]
      sgcls: [17.9, 5.9, 35.2]
      sgdet: [15.4, 3.5, 30.0]
    vctree_scr:
      predcls: [33.7, 20.1, 60.0]
      sgcls: [18.0, 6.1, 33.3]
      sgdet: [14.4, 3.5, 31.9]
5:
  title: SCR's lambda and delta
  metrics: [mR@100, R@100]
  rows:
    vctree_scr_lambda_0.03:
      predcls: [35.5, 58.3]
      sgcls: [20.1, 31.9]
      sgdet: [16.3, 29.4]
    vctree_scr:
      predcls: [33.7, 60.0]
      sgcls: [18.0, 33.3]
      sgdet: [14.4, 31.9]
    vctree_scr_lambda_0.08:
      predcls: [32.8, 60.4]
      sgcls: [17.2, 34.2]
      sgdet: [13.5, 32.6]
    vctree_scr_delta_0.6:
      predcls: [33.5, 60.6]
      sgcls: [17.8, 34.3]
      sgdet: [14.2, 32.0]
    vctree_scr_delta_0.8:
      predcls: [33.3, 59.3]
      sgcls: [17.6, 33.0]
      sgdet: [14.0, 30.6]
# What a run must have for a row of Tables 1 to 3 to be quoted beside it: the method's title, then the head's design.
methods:
  imp: [IMP+]
  freq: [FREQ]
  kern: [KERN]
  msdn: [MSDN, MSDN_MODULE.FREQUENCY_LABELS refined]
  grcnn: [G-RCNN, GRCNN_MODULE.FREQUENCY_LABELS refined, GRCNN_MODULE.FORM pysgg]
  bgnn: [BGNN + bi-level resampling]
  dt2_acbs: [DT2 + ACBS]
  motifs: [MOTIFS]
  motifs_tde: [Causal + TDE, CAUSAL.CONTEXT_LAYER motifs, CAUSAL.FUSION_TYPE sum, CAUSAL.EFFECT_TYPE TDE, CAUSAL.CLASS_PRIOR mean]
  motifs_pcpl: [MOTIFS + PCPL]
  motifs_cogtree: [MOTIFS + CogTree]
  motifs_dlfe: [MOTIFS + DLFE]
  motifs_bpl_sa: [MOTIFS + BPL-SA]
  motifs_ppdl: [MOTIFS + PPDL (approximate)]
  motifs_nice: [MOTIFS + NICE]
  motifs_scr: [MOTIFS + SCR]
  vctree: [VCTree, VCTREE.CLASS_PRIOR sum]
  vctree_tde: [Causal + TDE, CAUSAL.CONTEXT_LAYER vctree, CAUSAL.FUSION_TYPE sum, CAUSAL.EFFECT_TYPE TDE, CAUSAL.CLASS_PRIOR sum]
  vctree_pcpl: [VCTree + PCPL, VCTREE.CLASS_PRIOR sum]
  vctree_cogtree: [VCTree + CogTree, VCTREE.CLASS_PRIOR sum]
  vctree_dlfe: [VCTree + DLFE, VCTREE.CLASS_PRIOR sum]
  vctree_bpl_sa: [VCTree + BPL-SA, VCTREE.CLASS_PRIOR sum]
  vctree_ppdl: [VCTree + PPDL (approximate), VCTREE.CLASS_PRIOR sum]
  vctree_nice: [VCTree + NICE, VCTREE.CLASS_PRIOR sum]
  vctree_scr_lambda_0.03: [VCTree + SCR, VCTREE.CLASS_PRIOR sum]
  sg_transformer: [SG-Transformer]
  sg_transformer_cogtree: [SG-Transformer + CogTree]
  sg_transformer_scr: [SG-Transformer + SCR]
  motifs_reweight: [MOTIFS + Reweight]
  bgnn_plain: [BGNN]
  bgnn_cogtree: [BGNN + CogTree]
  bgnn_scr: [BGNN + SCR]
  reldn: [RelDN]
  gps_net: [GPS-Net, GPSNET_MODULE.FREQUENCY_LABELS refined]
