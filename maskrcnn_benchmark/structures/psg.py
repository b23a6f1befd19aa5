"""The predicates of PSG (Yang et al., 2022), by which its annotations are known in any file."""

from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_WORDS = """
over in_front_of beside on in attached_to hanging_from on_back_of falling_off going_down painted_on walking_on
running_on crossing standing_on lying_on sitting_on flying_over jumping_over jumping_from wearing holding carrying
looking_at guiding kissing eating drinking feeding biting catching picking playing_with chasing climbing cleaning
playing touching pushing pulling opening cooking talking_to throwing slicing driving riding parked_on driving_on
about_to_hit kicking swinging entering exiting enclosing leaning_on
""".split()
PSG_PREDICATES = tuple(word.replace("_", " ") for word in _WORDS)
ON_BOXES = "PSG is scored on boxes here, so these figures do not compare with those on masks"


def is_psg(vocabulary: Vocabulary) -> bool:
    return set(vocabulary.predicates) == set(PSG_PREDICATES)
