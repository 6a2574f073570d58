"""Readers for PowerShell and cmd, which give the same events as the reader for bash."""
