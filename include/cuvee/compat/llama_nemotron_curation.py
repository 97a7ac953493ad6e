"""A drop-in for NeMo Curator's Llama-Nemotron tutorial. See `docs/reasoning-recipe.md`."""

import argparse
import logging
import os
import shutil
from pathlib import Path
from typing import Any

from cuvee.core.errors import BlendError, SourceError
from cuvee.terminal.program import run_program

log = logging.getLogger("cuvee.compat")
_COUNT = "completion_token_count"


def recipe(options: argparse.Namespace, place: dict[str, Any]) -> dict[str, Any]:
    """The tutorial as a blend, as in `include/blends/llama-nemotron-reasoning.yaml`."""
    source: dict[str, Any] = {
        "content_field": "input",
        "columns": {"response": "output", "system": "system_prompt"},
    }
    if options.max_token_count > 256_000:
        source["max_sequence_length"] = options.max_token_count
    columns = list(dict.fromkeys([*options.keep_columns, _COUNT]))
    return {
        "name": "llama-nemotron-reasoning",
        "tokenizer": options.tokenizer,
        "curation": [
            {"where": {"used_in_training": {"contains": "nano"}}},
            {"reasoning_format": {"boxed": options.boxed_rule}},
            {"language": {"keep": "en", "templated": True, "model": options.lang_id_model_path}},
            {"token_count": {"max": options.max_token_count, "special_tokens": True}},
            {"token_count": {"max": options.max_completion_token_count, "of": "completion"}},
        ],
        "order": "curriculum",
        "outputs": {"jsonl": {"columns": columns, "chunk_size": options.chunk_size}},
        "quality": {"max_bad_fraction": options.max_bad_fraction},
        "sources": [{"name": "SFT", **place, **source}],
    }


def curate(options: argparse.Namespace) -> Path:
    """Build the recipe, and write the kept rows as one file, whose path is returned."""
    from cuvee.compat.scratch import in_memory_blend, scratch_store
    from cuvee.releases.catalog import open_release
    from cuvee.runners.local import build
    from cuvee.runners.pool import available_cpus
    from cuvee.spec.requests import Request
    from cuvee.store import open_store
    from cuvee.store.local import LocalStore
    from cuvee.terminal.bars import progress_display

    target = Path(os.path.abspath(options.output_dir))
    if target.exists():
        raise BlendError(f"{target} exists", "remove it, or choose another `--output-dir`")
    if options.hf_token:
        os.environ["HF_TOKEN"] = options.hf_token
    file = in_memory_blend(recipe(options, {"path": _inputs(options)}))
    # Under another name until it is whole. Its cache lets a second try go on from the first.
    draft = target.with_name(f".{target.name}.partial")
    with scratch_store(draft) as cache:
        request = Request(blend="", store=cache, publishes=False, accept_drift=True)
        with progress_display() as watch:
            result = build(request, min(options.num_cpus, available_cpus()), watch, file)
        release = open_release(open_store(cache), f"{result.blend}@{result.release}")
        with LocalStore(str(draft)).writer("training.jsonl") as write:
            for output in release.manifest.files:
                for data in release.store.stream(output.path):
                    write(data)
        for warning in result.warnings:
            log.warning("%s", warning)
    shutil.rmtree(draft / ".cuvee")
    draft.rename(target)
    rows = release.manifest.sources[0].rows
    print("\n".join([f"kept {rows.kept:,} of {rows.read:,} rows", *rows.remarks()]))
    return target / "training.jsonl"


def _inputs(options: argparse.Namespace) -> list[str]:
    """The `.jsonl` files below `--input-dir` that pass `--filename-filter`, sorted."""
    found = []
    for folder, _, names in os.walk(options.input_dir):
        for name in names:
            if name.endswith(".jsonl") and not name.startswith("."):
                found.append(os.path.join(folder, name))
    wanted = found
    if options.filename_filter:
        wanted = [path for path in found if any(text in path for text in options.filename_filter)]
    if not wanted:
        which = " whose path has any `--filename-filter`" if found else ""
        raise SourceError(f"{options.input_dir} has no .jsonl file{which}", "check the spelling")
    for text in options.filename_filter or ():
        if not any(text in path for path in wanted):
            log.warning("no file's path has `%s`, which `--filename-filter` asks for", text)
    return sorted(wanted)


def parser() -> argparse.ArgumentParser:
    """The tutorial's flags and defaults, and a few of Cuvee's own."""
    parser = argparse.ArgumentParser(
        "llama_nemotron_curation", description="Curate Llama-Nemotron rows into training.jsonl."
    )
    add = parser.add_argument
    add("--input-dir", required=True, help="searched for .jsonl files")
    add("--filename-filter", nargs="+", help="only files whose path has one of these")
    add("--output-dir", required=True, help="must not exist")
    add("--lang-id-model-path", required=True, help="fastText's lid.176.ftz or .bin")
    add("--tokenizer", default="meta-llama/Llama-3.1-8B-Instruct", help="the default is gated")
    add("--hf-token", help="HF_TOKEN also works, and stays out of the process list")
    add("--max-token-count", type=int, default=16384)
    add("--max-completion-token-count", type=int, default=8192)
    add("--keep-columns", nargs="+", default=["input", "output"], help=f"and always {_COUNT}")
    add("--chunk-size", type=int, default=1, help="rows with reasoning on, then off, in turn")
    add("--num-cpus", type=int, default=16, help="at most")
    add("--jsonl-blocksize-mb", type=int, default=100, help="accepted, and changes nothing")
    add("--no-boxed-rule", dest="boxed_rule", action="store_false", help="keep unboxed answers")
    add("--max-bad-fraction", type=float, default=0.01, help="of unreadable rows")
    return parser


def command(arguments: list[str] | None = None) -> None:
    """Run with command-line arguments, by default the process's own."""
    options = parser().parse_args(arguments)
    if options.num_cpus < 1:
        raise BlendError("`--num-cpus` should be 1 or more", "correct it and try again")
    print(f"wrote {curate(options)}")


if __name__ == "__main__":
    run_program(command)
