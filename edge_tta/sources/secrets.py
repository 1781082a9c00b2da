"""Showing a URL or a pipeline with only the parts that are known to be harmless."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

HIDDEN = "***"
# The parameters whose values pick a picture, and those of which only the name is shown.
_PICKING = "action|cam|camera|ch|chn|channel|fps|profile|resolution|src|stream|streamtype|subtype"
_PRIVATE = "auth|id|key|login|p|pass|passwd|password|pw|pwd|secret|sig|token|u|user|username|usr"
# What cameras' paths are made of. Any other word might be a stream's key.
_PATH_WORDS = """
    api av avi axis bin cam camera capture cgi ch channel channels default feed flv frame h hd hevc
    high hls image img index isapi jpeg jpg live low m main master media mjpeg mjpg mkv monitor mov
    mp mpeg onvif picture play playlist preview profile realmonitor rtsp sd sdp snap snapshot still
    stream streaming sub track ts u unicast v video videostream webm
"""
_MOST_NUMBERS, _MOST_DIGITS = 2, 4  # in one part of a path
_PROPERTIES = (
    "bitrate|device|drop|flip-method|format|framerate|height|io-mode|latency|max-buffers|method|"
    "name|num-buffers|pattern|port|protocols|sensor-id|sensor-mode|sync|width"
)
_PIPELINE_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"?|'[^']*'?|[^\s"'])+""", re.DOTALL)


def hide_secrets(source: str) -> str:
    if re.match(r"\s*[\w-]+\s.*!|\s*[\w-]+!", source, re.DOTALL):
        return _show_pipeline(source)
    # A file's name that merely holds a colon has nothing to hide.
    return _show_url(source) if re.search(r"^[\w+.-]{2,}:/|[@?=]", source) else source


def _show_url(url: str) -> str:
    """Also one that was mistyped, with one slash or no scheme."""
    scheme = match[0] if (match := re.match(r"[A-Za-z][\w+.-]*:/+", url)) else ""
    login, at, rest = url.removeprefix(scheme).rpartition("@")
    # People leave any character of a password unescaped, so this @ may be in one or end one.
    if re.search("[/?#]", login):
        return scheme + HIDDEN
    try:
        parts = urlsplit(f"//{rest}")
        _ = parts.port  # raises for a login whose host was forgotten
    except ValueError:
        return scheme + HIDDEN
    host = parts.netloc if re.fullmatch(r"[\w.:%\[\]-]*", parts.netloc) else HIDDEN
    # Some cameras take parameters in the path, and a password there may hold a slash too.
    path, equals, values = parts.path.partition("=")
    *folders, last = path.split("/")
    shown = [part if _is_plain(part) else HIDDEN for part in folders]
    if equals:
        shown.append(_show_parameters(f"{last}={values}"))
    else:
        shown.append(last if _is_plain(last) else HIDDEN)
    query = f"?{_show_parameters(parts.query)}" if parts.query else ""
    fragment = f"#{HIDDEN}" if parts.fragment else ""
    return f"{scheme}{HIDDEN if at else ''}{at}{host}{'/'.join(shown)}{query}{fragment}"


def _is_plain(part: str) -> bool:
    numbers = re.findall(r"\d+", part)
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+|[^\d._-]", part)
    return (
        len(numbers) <= _MOST_NUMBERS
        and all(len(number) <= _MOST_DIGITS for number in numbers)
        and {word.lower() for word in words} <= set(_PATH_WORDS.split())
    )


def _show_parameters(text: str) -> str:
    def show(field: str) -> str:
        if re.fullmatch(rf"(?:{_PICKING})=[\w.-]*", field, re.IGNORECASE):
            return field
        name = re.match(rf"(?:{_PICKING}|{_PRIVATE})=", field, re.IGNORECASE)
        return (name[0] if name else "") + HIDDEN

    return "&".join(map(show, text.split("&")))


def _show_pipeline(pipeline: str) -> str:
    def show(match: re.Match[str]) -> str:
        word, before = match[0], pipeline[: match.start()].rstrip()
        name, equals, value = word.partition("=")
        starts_element = not before or before.endswith("!")
        plain = r"[\w!-]+" if starts_element else "!"
        caps = r"""["']?(?:video|image|application)/[\w/(),=:. !-]+["']?"""
        if re.fullmatch(rf"{plain}|{caps}|(?:{_PROPERTIES})=[\w/(),:.!-]+", word):
            return word
        if name in ("location", "uri"):
            address = value.strip("\"'")
            return f"{name}={hide_secrets(address)}"
        return f"{name}={HIDDEN}" if equals and re.fullmatch(r"[a-z-]+", name) else HIDDEN

    return _PIPELINE_WORD.sub(show, pipeline)
