import base64
import json
import random

from yoloserve.api import base64_images


def test_decode_json_base64_matches_standard_library_at_any_chunk_boundary(monkeypatch):
    rng = random.Random(0)
    for _ in range(300):
        monkeypatch.setattr(base64_images, "_CHUNK_LENGTH", rng.randint(24, 40))
        data = rng.randbytes(rng.randint(0, 200))
        text = rng.choice([base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes])(data)
        text = rng.choice(["", "data:a/b;base64,"]) + text.decode()
        literal = json.dumps(text).replace("/", r"\/").replace("+", r"\u002B")
        assert base64_images.decode_json_base64(literal.encode()) == data
        assert base64_images.decode_base64(text) == data
