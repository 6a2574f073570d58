"""Usage: at_a_terminal.py QUESTION ENDING COMMAND...

Runs a command at a terminal of its own, presses Enter once it shows QUESTION, and ends it once it
shows ENDING. Prints what it showed.
"""

import fcntl
import os
import pty
import struct
import sys
import termios
import time

question, ending, *command = sys.argv[1:]
child, terminal = pty.fork()
if not child:
    os.execvpe(command[0], command, os.environ | {"TERM": "xterm"})
fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
for awaited in (question, ending):
    shown = b""
    while awaited.encode() not in shown:
        shown += (chunk := os.read(terminal, 1 << 16))
        os.write(1, chunk)
    time.sleep(1)  # A prompt is drawn before it listens for keys.
    os.write(terminal, b"\r")
