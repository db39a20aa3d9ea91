"""Searching what is stored for a marker, also where it is compressed or lies in an array of text."""

import zlib

MARKER = "zqxmarker"
_FORMS = [MARKER.encode(encoding) for encoding in ("utf-8", "utf-32-le")]


def marked(content):
    return any(form in content for form in _FORMS)


def marked_files(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and marked(path.read_bytes())]


def in_sample(store):
    return marked(zlib.decompress(store.get("sample"))) if store.get("sample") else False
