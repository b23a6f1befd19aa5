import pytest
from helpers import NO_PIXELS, REFERENCE, REPOSITORY, TINY, refusal, sgg, words

from maskrcnn_benchmark.config.loading import dump_config, load_config
from maskrcnn_benchmark.config.schema import flatten, fusion_of

BOXES = "configs/boxes_only.yaml"


def differences(first, second):
    """The last part of each key in which two configs differ."""
    second_values = flatten(second)
    return {key.rpartition(".")[2] for key, value in flatten(first).items() if value != second_values[key]}


@pytest.mark.parametrize("name", ["e2e_relation_X_101_32_8_FPN_1x", "e2e_relation_detector_X_101_32_8_FPN_1x"])
def test_shipped_configs_have_upstreams_values(name):
    upstream = load_config(REFERENCE / f"models/configs/{name}.json")
    assert differences(load_config(f"configs/{name}.yaml"), upstream) == {"OUTPUT_DIR", "GLOVE_DIR"}


def test_pysggs_keys_reach_ours():
    relation = load_config(REFERENCE / "models/configs/e2e_relBGNN_vg.json").MODEL.ROI_RELATION_HEAD
    assert (relation.SAMPLER.NAME, relation.SAMPLER.BILEVEL.INSTANCE_DROP_RATE) == ("bilevel", 0.9)
    assert relation.BGNN_MODULE.LEARNABLE_SCALING_WEIGHT == (3.12, 0.06)
    assert not load_config(BOXES, words("RH.FREQUENCY_BAIS", False)).MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS


def test_a_config_that_a_real_run_saved(real_data):
    cfg = load_config(real_data / "samples/sgb/config.yml")
    assert (cfg.SOLVER.MAX_ITER, cfg.DTYPE, cfg.MODEL.DEVICE) == (50000, "float16", "auto")


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        ("SOLVER.BASE_LR", "1", 1),
        ("SOLVER.MAX_ITER", "4e4", 40000),
        ("SOLVER.TO_VAL", "false", False),
        ("SOLVER.STEPS", "(30000, 45000)", (30000, 45000)),
        ("OUTPUT_DIR", "2024", "2024"),
        ("DATASETS.TRAIN", '("a b.json",)', ("a b.json",)),
        ("DATASETS.VAL", "(old) v.json", ("(old) v.json",)),
        ("DATASETS.TEST", "()", ()),
    ],
)
def test_values_as_people_type_them(key, typed, expected):
    assert flatten(load_config(BOXES, [key, typed], allow_idle=True))[key] == expected


def test_a_file_from_windows_that_builds_on_a_shipped_config_of_its_own_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "_BASE_: boxes_only.yaml\nOUTPUT_DIR: résultats\nINPUT:\nSOLVER:\n  BASE_LR: 1e-4\n  STEPS: (1, 2)\n"
    (tmp_path / "boxes_only.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    cfg = load_config("boxes_only.yaml")
    assert cfg.OUTPUT_DIR == "résultats"
    assert cfg.SOLVER.BASE_LR == 1e-4
    assert cfg.SOLVER.STEPS == (1, 2)
    assert cfg.SOLVER.OPTIMIZER == "AdamW"


def test_a_saved_config_loads_back_and_still_lets_the_loss_choose_the_fusion(tmp_path):
    cfg = load_config(REPOSITORY / BOXES)
    (tmp_path / "config.yml").write_text(dump_config(cfg))
    assert load_config(tmp_path / "config.yml") == cfg
    assert fusion_of(cfg) == "sum"
    assert fusion_of(load_config(tmp_path / "config.yml", words("RH.LOSS.NAME", "scr"))) == "smoothed"


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("SOLVER.BASE_LRR 0.1", "Did you mean SOLVER.BASE_LR?"),
        ("MAX_ITERS 5", "Did you mean SOLVER.MAX_ITER?"),
        ("SOLVER.MAX_ITER", "KEY VALUE pairs"),
        ("SOLVER.MAX_ITER 2.5", "whole number"),
        ("SOLVER.BASE_LR 0,01", "must be a number"),
        ("SOLVER.BASE_LR nan", "must be a number"),
        ("SOLVER.BASE_LR -1", "at least 0"),
        ("SOLVER.IMS_PER_BATCH 0", "at least 1"),
        ("SOLVER.PRE_VAL maybe", "True or False"),
        ("SOLVER.STEPS (30,000,45,000)", "a comma ends a number"),
        ("SOLVER.STEPS (30,500,45,500)", "must rise"),
        ("SOLVER.MAX_ITER 50.000", "would read as 50"),
        ("RH.LOSS.SCR.LAMBDA 0.03", "LAMBDA has no effect without MODEL.ROI_RELATION_HEAD.LOSS.NAME scr"),
        ("TEST.RELATION.SCORER.MIXTURE.A 0.5", "has no effect without TEST.RELATION.SCORER.NAME mixture"),
        (
            "RH.CAUSAL.EFFECT_TYPE TDE",
            "has no effect without MODEL.ROI_RELATION_HEAD.PREDICTOR CausalAnalysisPredictor",
        ),
        ("SOLVER.STEPS (5,) SOLVER.SCHEDULE.TYPE WarmupCosineLR", "SOLVER.STEPS has no effect without"),
        ("SOLVER.SCHEDULE.PATIENCE 3", "no effect without SOLVER.SCHEDULE.TYPE WarmupReduceLROnPlateau"),
        ("SOLVER.SCHEDULE.COSINE_START 3 SOLVER.SCHEDULE.TYPE WarmupMultiStepLR", "COSINE_START has no effect"),
        ("RH.DATA_RESAMPLING_PARAM.REPEAT_FACTOR 0.1", "has no effect without"),
        ("EXPERIMENT_NAME ../other", "must be a plain name"),
        ("DTYPE fp16", "float16"),
        ("RH.LOSS scr", "Did you mean MODEL.ROI_RELATION_HEAD.LOSS.NAME?"),
        ("RH.LOSS.NAME SCR", "Did you mean scr?"),
        ("RH.PREDICTOR MotifsPredictor", "Did you mean MotifPredictor?"),
        ("RH.LOSS.SCR.LAMBDA 6", "between 0 and 1"),
        ("RH.LOSS.SCR.ESTIMATE both", "freq+emb, freq, emb"),
        ("RH.LOSS.NAME scr RH.PRIOR_FUSION sum RH.LOSS.SCR.ESTIMATE emb", "needs PRIOR_FUSION smoothed"),
        ("RH.USE_GT_BOX False", "needs USE_GT_BOX"),
        ("RH.USE_GT_BOX False RH.USE_GT_OBJECT_LABEL False", "or DATASETS.DETECTIONS"),
        ("DATASETS.DETECTIONS boxes.json", "is for SGDet"),
        (
            "RH.PREDICTOR CausalAnalysisPredictor RH.CAUSAL.EFFECT_TYPE TDE RH.CAUSAL.EFFECT_ANALYSIS False",
            "EFFECT_ANALYSIS",
        ),
        ("MODEL.ATTRIBUTE_ON True", "MODEL.ATTRIBUTE_ON True is not supported"),
        ("MODEL.BACKBONE.CONV_BODY VGG-16", "VGG-16 is not supported"),
        ("RH.PREDICTOR BGNNPredictor RH.BGNN_MODULE.APPLY_GT True", "APPLY_GT True is not supported"),
        ("MODEL.DEVICE cuda:99", "needs GPU 99"),
    ],
)
def test_refused_overrides(overrides, cause, tmp_path):
    assert cause in refusal("train", "--config-file", BOXES, "OUTPUT_DIR", tmp_path / "run", *overrides.split())
    assert not (tmp_path / "run").exists()


def multiplying_aliases():
    """Nine lines of YAML, each of which repeats the one before it 20 times."""
    lines = ["a0: &a0 1"]
    for level in range(1, 9):
        repeats = ", ".join(f"k{number}: *a{level - 1}" for number in range(20))
        lines.append(f"a{level}: &a{level} {{{repeats}}}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SOLVER:\n  MAX_ITER: 1\n  MAX_ITER: 2\n", "line 3: SOLVER.MAX_ITER is given twice"),
        ("SOLVER:\n  MAX_ITER: 1\nSOLVER:\n  GAMMA: 1\n", "line 3: SOLVER is given twice"),
        ("SOLVER:\n\tMAX_ITER: 1\n", "not valid YAML"),
        ("SEED: !!python/object/apply:os.getpid []\n", "single value"),
        ("_BASE_: missing.yaml\n", "missing.yaml: no such config file"),
        ("", "KEY: value"),
        pytest.param("SEED: " + "[" * 5000, "not valid YAML", id="deep"),
        pytest.param(multiplying_aliases(), "more than 10,000 keys", id="aliases"),
    ],
)
def test_refused_files(text, cause, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    message = refusal("train", "--config-file", tmp_path / "mine.yaml")
    assert "mine.yaml" in message and cause in message


def test_unknown_keys_come_together_and_without_unrelated_suggestions(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        f"_BASE_: {BOXES}\nSOLVR: {{MAX_ITER: 1}}\nMODEL: {{ROI_RELATION_HEAD: {{MY_SWITCH: 1}}}}"
    )
    of_scr = ["RH.RECT_BOX_EMB", True, "RH.LOSS.USE_NBDT_LOSS", False, "RH.LOSS.USE_CLASS_BALANCED_LOSS", False]
    message = refusal("train", "--config-file", tmp_path / "mine.yaml", *of_scr)
    for text in [*words(*of_scr[::2]), "MY_SWITCH", "LOSS.NAME scr", "configs/paper"]:
        assert text in message
    assert "SOLVR.MAX_ITER (did you mean SOLVER.MAX_ITER?)" in message and message.lower().count("did you mean") == 1


def test_a_files_options_for_unused_methods_are_named_at_the_start(shapes, tmp_path):
    lines = ["TEST.RELATION.SCORER.MIXTURE.A: 0.9", "MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_TYPE: TDE"]
    (tmp_path / "mine.yaml").write_text("\n".join([f"_BASE_: {TINY}", *lines]))
    settings = ["DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path / "run", *NO_PIXELS]
    first_line = sgg("train", "--skip-test", "--config-file", tmp_path / "mine.yaml", *settings).splitlines()[0]
    assert "MIXTURE.A" in first_line and "EFFECT_TYPE" in first_line and "BGNN" not in first_line
