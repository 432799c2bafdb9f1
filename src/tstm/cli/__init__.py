"""The command line: parse, print, and turn a known error into one message."""
