import pytest

from yoloserve.settings import Settings


@pytest.mark.parametrize(("text", "expected"), [("416", (416, 416)), ("608x352", (608, 352))])
def test_settings_parse_size_from_option_or_variable(monkeypatch, text, expected):
    assert Settings(size=text).size == expected
    monkeypatch.setenv("YOLOSERVE_SIZE", text)
    assert Settings().size == expected


@pytest.mark.parametrize(("text", "expected"), [("/", ""), ("a/b/", "/a/b"), ("/yolo", "/yolo")])
def test_settings_normalize_root_path(text, expected):
    assert Settings(root_path=text).root_path == expected


def test_settings_ignore_kubernetes_service_variables(monkeypatch):
    monkeypatch.setenv("YOLOSERVE_PORT", "tcp://10.0.0.1:80")
    monkeypatch.setenv("YOLOSERVE_SERVICE_PORT", "80")
    assert Settings().port == 8000


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("APIKEY", "secret", "did you mean YOLOSERVE_API_KEY"),
        ("API_KEY", "", "the API key is empty"),
        ("CORS_ORIGINS", "app.example", "must include its scheme"),
        ("ROOT_PATH", "https://app.example/yolo", "a URL path such as /yolo"),
        ("SIZE", "large", "such as 416 or 608x352"),
    ],
)
def test_settings_reject_invalid_variable(monkeypatch, name, value, message):
    monkeypatch.setenv(f"YOLOSERVE_{name}", value)
    with pytest.raises(ValueError, match=message):
        Settings()
