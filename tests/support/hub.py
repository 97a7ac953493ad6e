"""A stand-in for the Hugging Face Hub on loopback, for the real clients to talk to.

Large files are redirected to a second origin, as the Hub sends them to its CDN. Like the Hub, it
signs that address for one range if the resolve named one, lets signatures expire, limits resolves,
and hides a gated dataset's hashes from those without access.
"""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

PAGE = 5
LFS_FROM = 10_000
# For an anonymous client, in five minutes.
MOST_RESOLVES = 3000


@dataclass
class Repo:
    commits: dict[str, dict[str, "File"]] = field(default_factory=dict)
    head: str = ""
    gated_for: str | None = None
    refs: dict[str, str] = field(default_factory=dict)


@dataclass
class File:
    data: bytes

    def __post_init__(self):
        self.lfs = len(self.data) >= LFS_FROM
        self.sha256 = hashlib.sha256(self.data).hexdigest()
        self.oid = hashlib.sha1(b"blob %d\0" % len(self.data) + self.data).hexdigest()


@dataclass
class Fault:
    """What to do to the next `times` requests whose "METHOD path" matches."""

    pattern: str
    action: int | str  # A status, or "cut", "corrupt" or "ignore_range".
    times: int = 1
    headers: dict = field(default_factory=dict)
    after: int = 0


@dataclass
class Seen:
    method: str
    path: str
    range: str | None
    authorization: str | None
    user_agent: str | None
    sent: int = 0


class Hub:
    def __init__(self):
        self.repos, self.moved, self.blobs = {}, {}, {}
        self.faults, self.seen = [], []
        self.lock = threading.Lock()
        # Changing the first expires every address. The second stands for the Hub's 400 GB.
        self.signature, self.largest_reply = "cdn-signature", 2**62
        handler = type("Handler", (Handler,), {"hub": self})
        self.servers = [Server(("127.0.0.1", 0), handler) for _ in range(2)]
        self.url, self.cdn = (f"http://127.0.0.1:{s.server_port}" for s in self.servers)
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def commit(self, name, files, gated_for=None):
        """Add or replace files, deleting those given as None, and return the new commit."""
        repo = self.repos.setdefault(name, Repo(gated_for=gated_for))
        tree = dict(repo.commits.get(repo.head, {}))
        for path, data in files.items():
            if data is None:
                del tree[path]
            else:
                tree[path] = File(data.encode() if isinstance(data, str) else data)
                self.blobs[tree[path].sha256] = tree[path]
        state = (self.url, name, repo.head, sorted((path, f.oid) for path, f in tree.items()))
        repo.head = hashlib.sha1(repr(state).encode()).hexdigest()
        repo.commits[repo.head] = dict(sorted(tree.items()))
        return repo.head

    def resolves(self):
        return [request for request in self.seen if "/resolve/" in request.path]

    def data_bytes(self):
        """File content sent so far."""
        return sum(request.sent for request in self.seen)


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """Clients hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    hub: Hub

    def log_message(self, *args):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query = parse_qs(url.query) | parse_qs(body.decode())
        headers = self.headers
        self.seen = Seen(
            self.command,
            url.path,
            headers["Range"],
            headers["Authorization"],
            headers["User-Agent"],
        )
        self.hub.seen.append(self.seen)
        self.fault = self.next_fault(f"{self.command} {url.path}")
        if isinstance(self.fault.action, int):
            return self.reply(self.fault.action, headers=self.fault.headers)
        if url.path.startswith("/cdn/"):
            return self.cdn(self.hub.blobs[url.path.removeprefix("/cdn/")])
        route = re.fullmatch(
            r"(/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)(?:/(.*))?)?", url.path
        )
        if not route:
            return self.error(404, "RepoNotFound")
        _, name, verb, revision, path = (unquote(part or "") for part in route.groups())
        if name in self.hub.moved:
            there = self.path.replace(name, self.hub.moved[name], 1)
            return self.reply(307, headers={"Location": there})
        if not (repo := self.hub.repos.get(name)):
            return self.error(404, "RepoNotFound")
        commit = repo.head if revision in ("", "main") else repo.refs.get(revision, revision)
        if commit not in repo.commits:
            return self.error(404, "RevisionNotFound")
        tree = repo.commits[commit]
        has_access = not repo.gated_for or self.seen.authorization == f"Bearer {repo.gated_for}"
        if verb == "resolve":
            return self.resolve(has_access or path == "README.md", commit, tree.get(path))
        if verb == "tree":
            return self.tree(url.path, entries(tree, has_access), path)
        if verb == "paths-info":
            wanted = self.query["paths"]
            return self.json([e for e in entries(tree, has_access) if e["path"] in wanted])
        siblings = [{"rfilename": path} for path in tree]
        return self.json(
            {"id": name, "sha": commit, "siblings": siblings, "cardData": {"license": "odc-by"}}
        )

    do_HEAD = do_POST = do_GET

    def next_fault(self, request):
        with self.hub.lock:
            for fault in self.hub.faults:
                if fault.times and re.search(fault.pattern, request):
                    if fault.after:
                        fault.after -= 1
                        continue
                    fault.times -= 1
                    return fault
        return Fault("", "")

    def tree(self, route, listed, folder):
        prefix = f"{folder}/" if folder else ""
        found = [entry for entry in listed if entry["path"].startswith(prefix)]
        if not found:
            return self.error(404, "EntryNotFound")
        recursive = self.query.get("recursive", ["false"])[0].lower() == "true"
        found = [e for e in found if recursive or "/" not in e["path"].removeprefix(prefix)]
        start = int(self.query.get("cursor", [0])[0])
        more = f'<{self.hub.url}{route}?recursive={recursive}&cursor={start + PAGE}>; rel="next"'
        link = {"Link": more} if start + PAGE < len(found) else {}
        return self.json(found[start : start + PAGE], link)

    def resolve(self, has_access, commit, file):
        if len(self.hub.resolves()) > MOST_RESOLVES:
            return self.reply(429, headers={"RateLimit": '"resolvers";r=0;t=1'})
        if not has_access:
            return self.error(403 if self.seen.authorization else 401, "GatedRepo")
        headers = {"X-Repo-Commit": commit}
        if file is None:
            return self.reply(404, headers=headers | {"X-Error-Code": "EntryNotFound"})
        if not file.lfs:
            return self.content(file, headers | {"ETag": f'"{file.oid}"'})
        signed = urlencode({"Signature": self.hub.signature, "range": self.seen.range or "any"})
        headers["Location"] = f"{self.hub.cdn}/cdn/{file.sha256}?{signed}"
        headers |= {"X-Linked-Etag": f'"{file.sha256}"', "X-Linked-Size": len(file.data)}
        return self.reply(302, headers=headers)

    def cdn(self, file):
        if self.query["Signature"] != [self.hub.signature]:
            return self.reply(403, b"expired")
        if self.query["range"] not in (["any"], [self.seen.range]):
            return self.reply(403, b"invalid range")
        return self.content(file, {})

    def content(self, file, headers):
        data, status = file.data, 200
        if self.seen.range and self.fault.action != "ignore_range":
            first, last = self.seen.range.removeprefix("bytes=").split("-")
            start, stop = int(first), min(int(last or len(data)) + 1, len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            data, status = data[start:stop], 206
        if len(data) > self.hub.largest_reply and self.command == "GET":
            return self.reply(400)
        if self.fault.action == "corrupt":
            data = data[:-20] + data[-20:].swapcase()
        cut = len(data) // 2 if self.fault.action == "cut" else None
        self.seen.sent = len(data[:cut]) if self.command == "GET" else 0
        return self.reply(status, data, headers, cut)

    def json(self, value, headers=None):
        self.reply(
            200, json.dumps(value).encode(), {"Content-Type": "application/json"} | (headers or {})
        )

    def error(self, status, code):
        self.reply(status, headers={"X-Error-Code": code})

    def reply(self, status, body=b"", headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:cut])
        self.close_connection = cut is not None


def entries(tree, has_access):
    folders = {path[: slash.start()] for path in tree for slash in re.finditer("/", path)}
    listed = [{"type": "directory", "path": folder, "oid": "0" * 40} for folder in sorted(folders)]
    for path, file in tree.items():
        entry = {"type": "file", "path": path, "oid": file.oid, "size": len(file.data)}
        if file.lfs:
            oid = file.sha256 if has_access else "*" * 64
            entry["lfs"] = {"oid": oid, "size": len(file.data), "pointerSize": 130}
        listed.append(entry)
    return listed
