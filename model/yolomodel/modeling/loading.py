"""Loads a model from a run, a checkpoint, a published name, or Darknet weights."""

from dataclasses import replace
from pathlib import Path

from yolomodel import model_zoo
from yolomodel.class_names import COCO_CLASSES
from yolomodel.errors import ModelError
from yolomodel.io.files import read_names
from yolomodel.io.model_files import ModelFileFormat, identify_model_file
from yolomodel.modeling.architecture import Architecture, Head
from yolomodel.modeling.checkpoint import BEST_FILENAME, load_checkpoint
from yolomodel.modeling.darknet_config import is_letterbox_enabled, read_darknet_config
from yolomodel.modeling.darknet_weights import ALEXEYAB_VERSION, load_weights, read_weights_version
from yolomodel.modeling.network import Model, Network
from yolomodel.modeling.yolov3 import TINY_ANCHORS, VARIANTS
from yolomodel.ops.resize import ResizeMode

_UPSTREAM_TINY_HEAD = Head(anchors=((10, 14), (23, 27), (37, 58)))


def load_model(source: str, cfg: Path | None = None, names_path: Path | None = None) -> Model:
    """Load a trained model. Published weights are identified by hash, and need no other file."""
    path = resolve_source_path(source)
    if not is_checkpoint(path):
        model = _load_darknet_model(path, cfg)
    elif cfg is None:
        model = load_checkpoint(path).model
    else:
        raise ModelError(f"{path} contains its architecture: omit --cfg")
    if names_path is None:
        return model
    classes = read_names(names_path)
    if len(classes) != len(model.classes):
        raise ModelError(f"{names_path} has {len(classes)} names for {len(model.classes)} classes")
    return replace(model, classes=classes)


def resolve_source_path(source: str) -> Path:
    """Return the checkpoint or Darknet weights for a path, a run or a published name."""
    if source in model_zoo.PUBLISHED_WEIGHTS:
        return model_zoo.download_weights(source)
    path = Path(source)
    if path.is_dir() and not (path := path / BEST_FILENAME).exists():
        raise ModelError(f"{source} has no {BEST_FILENAME}: expected a run with a validated epoch")
    if not path.is_file():
        raise ModelError(
            f"{path} is neither a file nor one of {', '.join(model_zoo.PUBLISHED_WEIGHTS)}"
        )
    file_format = identify_model_file(path)
    if file_format not in (ModelFileFormat.SAFETENSORS, ModelFileFormat.DARKNET_WEIGHTS):
        raise ModelError(f"{path} is {file_format.value}")
    return path


def is_checkpoint(path: Path) -> bool:
    return identify_model_file(path) is ModelFileFormat.SAFETENSORS


def infer_resize_mode(weights_path: Path, cfg: Path | None) -> ResizeMode:
    """Return the resize mode of the Darknet fork that wrote the weights.

    Joseph Redmon's always letterboxes. AlexeyAB's stretches, unless the cfg sets `letter_box=1`.
    """
    is_alexeyab = read_weights_version(weights_path) == ALEXEYAB_VERSION
    return "stretch" if is_alexeyab and not (cfg and is_letterbox_enabled(cfg)) else "letterbox"


def _load_darknet_model(path: Path, cfg: Path | None) -> Model:
    published_name = model_zoo.identify_weights(path)
    network = Network(_resolve_architecture(path, published_name, cfg))
    load_weights(network, path)
    default_classes = tuple(f"class_{index}" for index in range(network.architecture.class_count))
    return Model(
        network.eval(),
        name=published_name or path.stem,
        classes=COCO_CLASSES if published_name else default_classes,
        resize=infer_resize_mode(path, cfg),
    )


def _resolve_architecture(path: Path, published_name: str | None, cfg: Path | None) -> Architecture:
    if cfg is None:
        if published_name is None:
            raise ModelError(f"{path} is not a published model, so it needs its cfg: use --cfg")
        return VARIANTS[published_name](len(COCO_CLASSES))
    architecture = read_darknet_config(cfg)
    if published_name == "yolov3-tiny" and architecture.layers[-1] == _UPSTREAM_TINY_HEAD:
        # These weights were trained with mask 1,2,3; upstream's 0,1,2 halves their AP50.
        layers = (*architecture.layers[:-1], Head(anchors=TINY_ANCHORS[1]))
        return architecture.model_copy(update={"layers": layers})
    return architecture
