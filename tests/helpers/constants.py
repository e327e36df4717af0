"""Values that tests share, importable without torch."""

TOY_CLASSES = ("person", "motorbike", 'a <b> "c"\\')
