"""XML parsing for Pascal VOC and CVAT."""

from xml.etree.ElementTree import Element, ParseError, fromstring


def parse_xml(text: str) -> Element:
    """Parse a document, with its tags in lowercase and without namespaces, or raise ValueError."""
    try:
        # This parser loads no external entities, and Expat limits the expansion of others.
        root = fromstring(text.strip())
    except ParseError as error:
        raise ValueError(f"invalid XML: {error}") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def get_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()
