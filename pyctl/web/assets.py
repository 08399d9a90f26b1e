"""The static files, held in memory and named by their content so that browsers may keep them."""

import hashlib
from pathlib import Path

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    path.name: (path.read_bytes(), _TYPES[path.suffix])
    for path in sorted((Path(__file__).parent / "static").iterdir())
    if path.suffix in _TYPES
}
VERSION = hashlib.sha256(b"".join(content for content, _ in _FILES.values())).hexdigest()[:12]


async def serve(request: Request) -> Response:
    if not (file := _FILES.get(request.path_params["file"])):
        return PlainTextResponse("There is no such file.", 404)
    return Response(file[0], headers={"Cache-Control": "max-age=31536000"}, media_type=file[1])
