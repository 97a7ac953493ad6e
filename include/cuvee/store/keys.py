"""Where things lie in a store."""

import re

RAW = "raw"
PARTS = "parts"
RUNS = "runs"
SHARDS = "shards"
LEDGERS = "ledgers"
SIGNATURES = "signatures"
OUTPUTS = "outputs"
LISTINGS = "listings"
TOKENIZERS = "tokenizers"
BLENDS = "blends"
REPORTS = "reports"
COLLECTIONS = "gc"
DISTRUSTED = "distrusted"
LOOKUPS = f"{RAW}/lookups"

# What is lost or torn here is noticed and made again.
DISPOSABLE = (f"{RAW}/", f"{PARTS}/", f"{RUNS}/")


# A store may share its folder with other things, such as ModelOpt's downloads in `raw/`.
_OURS = re.compile(
    rf"({RAW}|{PARTS}|{RUNS}|{OUTPUTS})/[0-9a-f]{{32}}/"
    rf"|({SHARDS}|{LEDGERS}|{SIGNATURES}|{OUTPUTS}|{LISTINGS}|{TOKENIZERS}|{COLLECTIONS}|{LOOKUPS})"
    rf"/\.?[0-9a-f]{{32,64}}\."
    rf"|({BLENDS}/[^/]+/releases|{REPORTS}/[^/]+)/[0-9a-f]{{12}}/"
)


def is_ours(key: str) -> bool:
    """Whether a key has a form that Cuvee writes. `gc` touches no other."""
    return bool(_OURS.match(key))


def unit(key: str) -> str:
    """What a key is kept or collected with: its folder, or its name without a suffix.

    Signatures go with the ledger of their name.
    """
    names = key.split("/")
    if names[0] == BLENDS:
        return "/".join(names[:4])
    folder = LEDGERS if names[0] == SIGNATURES else names[0]
    return f"{folder}/{names[1].lstrip('.').partition('.')[0]}"


def run_state(run: str, name: str) -> str:
    """A small value that one stage of a run leaves for another."""
    return f"{RUNS}/{run}/{name}.json"


def tokenizer(sha256: str) -> str:
    """A tokenizer's snapshot."""
    return f"{TOKENIZERS}/{sha256}.json"


def distrusted(encoding: str) -> str:
    """The versions of fastokens that an audit has caught. `cuvee gc` leaves this alone."""
    return f"{DISTRUSTED}/{encoding}.json"


def listing(digest: str) -> str:
    """The list of a source's files."""
    return f"{LISTINGS}/{digest}.json"


def lookup(digest: str) -> str:
    """A remembered answer to a slow question, such as which files a commit has."""
    return f"{LOOKUPS}/{digest}.json"


def signatures(ledger: str, suffix: str = "bands") -> str:
    """The published signatures of the ledger with this key, or with `json`, their metadata."""
    name = ledger.removeprefix(f"{LEDGERS}/").removesuffix(".parquet")
    return f"{SIGNATURES}/{name}.{suffix}"


def latest(blend: str) -> str:
    """The pointer to a blend's current release."""
    return f"{BLENDS}/{blend}/latest.json"


def releases(blend: str) -> str:
    """The folder that has a folder for each of a blend's releases."""
    return f"{BLENDS}/{blend}/releases"


def release_file(blend: str, release: str, name: str) -> str:
    """One of a release's own files. Its shards lie elsewhere, to be shared."""
    return f"{releases(blend)}/{release}/{name}"


def manifest(blend: str, release: str) -> str:
    """A release exists once this does."""
    return release_file(blend, release, "manifest.json")


def last_failure(blend: str) -> str:
    """Names the blend's last release that failed its checks."""
    return f"{REPORTS}/{blend}/last.json"


def failure_file(blend: str, release: str, name: str) -> str:
    """A file of the report on a release that failed its checks."""
    return f"{REPORTS}/{blend}/{release}/{name}"
