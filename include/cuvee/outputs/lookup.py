"""Finds the outputs of a blend or a release in the table. Only those in use are imported."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cuvee.spec.blend import Blend
from cuvee.spec.manifest import Manifest
from cuvee.spec.outputs import OUTPUTS, Outputs, parse_output_settings

if TYPE_CHECKING:
    from cuvee.outputs.base import Output


def outputs_of_blend(blend: Blend) -> dict[str, "Output[Any]"]:
    """Set up the outputs that a blend asks for, by name and in the table's order."""
    return _set_up(blend.outputs)


def outputs_of_release(manifest: Manifest) -> dict[str, "Output[Any]"]:
    """Set up the outputs that a release holds, by name and in the table's order.

    Another package's is left out unless the version that wrote it is installed and works.
    """
    outputs = _set_up(manifest.outputs)
    versions = manifest.output_versions
    for name, given in manifest.settings.get("outputs", {}).items():
        if name in outputs or name not in OUTPUTS:
            continue
        with suppress(ValueError):
            settings = parse_output_settings(name, given)
            output = OUTPUTS.load(name)(name, settings)
            if output.version == versions.get(name, output.version):
                outputs[name] = output
    return outputs


def _set_up(outputs: Outputs) -> dict[str, "Output[Any]"]:
    return {name: OUTPUTS.load(name)(name, settings) for name, settings in outputs.wanted.items()}
