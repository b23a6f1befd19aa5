"""The classes of VG150, the usual subset of Visual Genome (Krishna et al., 2017; Xu et al., 2017)."""

from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_OBJECTS = """
airplane animal arm bag banana basket beach bear bed bench bike bird board boat book boot bottle bowl box boy
branch building bus cabinet cap car cat chair child clock coat counter cow cup curtain desk dog door drawer
ear elephant engine eye face fence finger flag flower food fork fruit giraffe girl glass glove guy hair hand
handle hat head helmet hill horse house jacket jean kid kite lady lamp laptop leaf leg letter light logo man
men motorcycle mountain mouth neck nose number orange pant paper paw people person phone pillow pizza plane
plant plate player pole post pot racket railing rock roof room screen seat sheep shelf shirt shoe short
sidewalk sign sink skateboard ski skier sneaker snow sock stand street surfboard table tail tie tile tire
toilet towel tower track train tree truck trunk umbrella vase vegetable vehicle wave wheel window windshield
wing wire woman zebra
"""
_PREDICATES = """
above across against along and at attached_to behind belonging_to between carrying covered_in covering eating
flying_in for from growing_on hanging_from has holding in in_front_of laying_on looking_at lying_on made_of
mounted_on near of on on_back_of over painted_on parked_on part_of playing riding says sitting_on standing_on
to under using walking_in walking_on watching wearing wears with
"""

VG150 = Vocabulary(tuple(_OBJECTS.split()), tuple(name.replace("_", " ") for name in _PREDICATES.split()))

# Head, body or tail for each predicate, as Li et al. (BGNN, CVPR 2021) divide them.
VG150_GROUPS = dict(zip(VG150.predicates, "btttbbbhbtbttttbttbhbhbtbttthhhtbtbttbtbbtbttbbhbb", strict=True))
