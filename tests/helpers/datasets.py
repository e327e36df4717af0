"""Builds small datasets, and converts what was read to plain values."""

import json
import zlib

from helpers.images import make_image

IMAGE = object()
"""As a file's content: a 200x100 JPEG that is unique to the file's name."""
YOLO_LINE = "0 0.5 0.5 0.2 0.4\n"
CAT = ("cat", 80, 30, 120, 70)
"""The class and the box of `YOLO_LINE`."""


def write_files(directory, files):
    """Write text, bytes, `IMAGE`, or any other value as JSON, at paths relative to `directory`."""
    for name, content in files.items():
        if content is IMAGE:
            content = make_image(200, 100, seed=zlib.crc32(name.encode()))
        elif not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def make_yolo_files(*image_names):
    """Return the images and, for each, a label file with `YOLO_LINE`."""
    label_names = (name.replace("images", "labels").replace(".jpg", ".txt") for name in image_names)
    return dict.fromkeys(image_names, IMAGE) | dict.fromkeys(label_names, YOLO_LINE)


def make_voc_xml(name="cat", box=(81, 31, 120, 70), size=(200, 100), extra="", filename=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return (
        f"<annotation><filename>{filename}</filename>"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
        f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object></annotation>"
    )


def get_contents(dataset):
    """Return, by relative path, each image's declared splits followed by its classes and boxes."""
    return {
        sample.path.relative_to(dataset.root, walk_up=True).as_posix(): [
            *sorted(sample.declared_splits),
            *(
                (dataset.classes[class_id], *box)
                for class_id, box in zip(
                    sample.class_ids, sample.boxes.astype(float).round(2).tolist(), strict=True
                )
            ),
        ]
        for sample in dataset.samples
    }


def get_split_stems(dataset):
    """Return the sorted file stems of each assigned split that is not empty."""
    splits = dataset.assign_splits().items()
    return {name: sorted(sample.path.stem for sample in split) for name, split in splits if split}


def get_issue_kinds(dataset):
    """Return the kind of each issue by the name of its file."""
    return {issue.path.name: issue.kind for issue in dataset.issues}
