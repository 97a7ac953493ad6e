"""Brings the many layouts of chat data to one."""
