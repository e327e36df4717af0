from pathlib import Path

from yolomodel.inference.engines import cuda_libraries


def test_tensorrt_libraries_load_from_their_wheel(tmp_path, monkeypatch):
    (package := tmp_path / "tensorrt_libs").mkdir()
    (package / "__init__.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    loaded = []
    monkeypatch.setattr(cuda_libraries.onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(cuda_libraries.ctypes, "CDLL", lambda path, _: loaded.append(Path(path)))
    cuda_libraries.load_cuda_libraries("cuda")
    assert loaded == []
    cuda_libraries.load_cuda_libraries("tensorrt")
    assert {package / "libnvinfer.so.10", package / "libnvonnxparser.so.10"} <= set(loaded)
