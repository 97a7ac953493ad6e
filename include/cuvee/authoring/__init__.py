"""The work of the commands for writing a blend: `check`, `lock`, `plan` and `preview`."""
