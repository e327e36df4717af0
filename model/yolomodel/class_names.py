"""COCO's class names, and the normalization under which two spellings are one class."""

import unicodedata

COCO_CLASSES = tuple(
    """person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,\
stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,\
umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,baseball glove,\
skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,banana,apple,\
sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,potted plant,bed,dining table,\
toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,refrigerator,book,\
clock,vase,scissors,teddy bear,hair drier,toothbrush""".split(",")  # noqa: SIM905
)

# Darknet and Pascal VOC spell six of COCO's classes differently.
_COCO_SPELLING = {
    "motorbike": "motorcycle",
    "aeroplane": "airplane",
    "sofa": "couch",
    "pottedplant": "potted plant",
    "diningtable": "dining table",
    "tvmonitor": "tv",
}


def to_coco_name(name: str) -> str:
    """Return COCO's spelling of `name`. A name that is not a COCO class is unchanged."""
    return _COCO_SPELLING.get(name, name)


def normalize_class_name(name: str) -> str:
    """Return a key that ignores case, separators, and the spelling of the source dataset."""
    name = unicodedata.normalize("NFC", name.strip())
    if len(name) == 1:
        return name  # Where classes are characters, `A` is not `a`.
    return to_coco_name(" ".join(name.casefold().replace("_", " ").split()))
