"""Follows pages of the manual as a reader would: `run.py STEPBOX_BINARY PAGE...`.

Each page gets an empty temporary folder and one bash, so variables and background jobs last from block to block.
Each line of an `sh` block is a command, and must succeed. A `text` block that comes next is all that those commands
print. Any other block needs a mark, which is an HTML comment on a line of its own just before the fence:

    <!-- file: NAME -->      Write the block to this file. The text before the block must tell the reader its name.
    <!-- append: NAME -->    Add the block to the end of this file.
    <!-- exit: 3 -->         The last command of the block has this exit status.
    <!-- listens: 8080 -->   The block starts a job with `&`. Go on once something listens on this port.
    <!-- eventually -->      Repeat the block until it prints what the page shows.
    <!-- skip: REASON -->    The block cannot be followed here. The reason is printed.

In output, `…` stands for any text within a line, and a line of only `…` for any number of lines. Times, and amounts
of `ms` and `fuel`, may differ. A run's id on the page stands for the id that is first printed in its place. In a
command, a word such as `sbx_…` stands for the latest such word that was printed, which a reader would paste. Each
port of 127.0.0.1 is replaced by a free one.

The pages need bash, curl and openssl. Their `python3` is the interpreter that runs this file, with clients/python
on its path. A page that imports the client needs the client's dependencies, and the models from `make clients`.
"""

import difflib
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PATIENCE_SECONDS = 120
POLL_SECONDS = 0.05
PYTHON_CLIENT = Path(__file__).resolve().parents[2] / "clients" / "python"

MARK = re.compile(r"<!-- (file|append|exit|listens|eventually|skip)(?:: (.+))? -->")
RUN_ID = re.compile(r"\b[0-9a-f]{16}\b")
MEASUREMENT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z|[\d.]+(?= (?:ms|fuel)\b)")
PASTED_WORD = re.compile(r"(\w+[_/:])…")
LOOPBACK_PORT = re.compile(r"127\.0\.0\.1\D{1,3}(\d{4,5})\b")
URL_HOST = re.compile(r"\b[a-z][a-z0-9]*://([\w.-]+)")
# Only the first use of a cache prints this.
COMPILING_NOTICE = re.compile(r"^compiling the \w+ engine.*\n", re.MULTILINE)


class PageError(Exception):
    """The page is marked wrongly, or says something that does not happen."""


@dataclass
class Block:
    line: int
    language: str
    marks: dict[str, str]
    introduction: str
    text: str
    # What the page shows an `sh` block to print.
    output: str | None = None


def read_blocks(page: str) -> list[Block]:
    blocks: list[Block] = []
    marks: dict[str, str] = {}
    introduction = ""
    lines = enumerate(page.splitlines(), start=1)
    for number, line in lines:
        if mark := MARK.fullmatch(line):
            marks[mark[1]] = mark[2] or ""
        elif line.startswith("```"):
            block = Block(number, line.removeprefix("```"), marks, introduction, read_to_fence(lines, number))
            if blocks and is_output_of(block, blocks[-1]):
                blocks[-1].output = block.text
            else:
                blocks.append(block)
            marks = {}
            introduction = ""
        elif line.lstrip().startswith(("```", "~~~")):
            raise PageError(f"line {number}: a block must begin with ``` at the start of its line")
        elif marks:
            raise PageError(f"line {number}: a mark must stand just before a block")
        else:
            introduction += line + "\n"
    return blocks


def read_to_fence(lines: Iterator[tuple[int, str]], start: int) -> str:
    text = ""
    for _, line in lines:
        if line == "```":
            return text
        text += line + "\n"
    raise PageError(f"line {start}: the block is never closed")


def is_output_of(block: Block, previous: Block) -> bool:
    lacks_output = previous.language == "sh" and previous.output is None and "skip" not in previous.marks
    return lacks_output and block.language == "text" and not block.marks


def refuse_other_hosts(text: str) -> None:
    for host in URL_HOST.findall(text):
        if host != "127.0.0.1":
            raise PageError(f"the block names the host {host}, and pages may reach only 127.0.0.1")


def comparable(output: str) -> str:
    """Hides what differs each time, and the white space that a reader cannot see."""
    return "".join(MEASUREMENT.sub("#", line.rstrip()) + "\n" for line in output.strip().splitlines())


def wait_until(condition: Callable[[], bool]) -> bool:
    """Says whether the condition came to hold in time."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


def reserve_port(cleanup: ExitStack) -> str:
    """The socket stays bound but never listens. Linux then gives its port only to a server that asks for it."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return str(holder.getsockname()[1])


def make_environment(binary: Path, home: Path) -> dict[str, str]:
    """Leaves out the caller's other variables, which could name a proxy, a server or a database."""
    programs = home / "bin"
    programs.mkdir()
    (programs / "stepbox").symlink_to(binary)
    # Through a symbolic link, the interpreter would lose its virtual environment.
    python = programs / "python3"
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    environment = {
        "HOME": str(home),
        "TMPDIR": str(home),
        "LANG": "C.UTF-8",
        "PATH": f"{programs}:{os.environ['PATH']}",
        "PYTHONPATH": str(PYTHON_CLIENT),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    for name in ("STEPBOX_CACHE", "STEPBOX_ENGINES"):
        if value := os.environ.get(name):
            environment[name] = os.path.abspath(value)
    return environment


class Shell:
    """One bash. It writes a line to its standard output as each command ends."""

    def __init__(self, process: subprocess.Popen[bytes], logs: Path) -> None:
        self.process = process
        self.logs = logs
        self.commands_sent = 0

    def run(self, command: str) -> tuple[int, Path]:
        """Gives the exit status, and the file that has what the command prints."""
        assert self.process.stdin and self.process.stdout
        self.commands_sent += 1
        log = self.logs / f"{self.commands_sent}.log"
        log.touch()
        self.process.stdin.write(f"eval {shlex.quote(command)} </dev/null &>{shlex.quote(str(log))}\n".encode())
        self.process.stdin.write(b"echo $?\n")
        if not select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0]:
            raise PageError(f"$ {command}\ndid not end in {PATIENCE_SECONDS} s, and printed:\n{read_log(log)}")
        status = self.process.stdout.readline()
        if not status:
            raise PageError(f"$ {command}\nended the shell, and printed:\n{read_log(log)}")
        return int(status), log


def read_log(log: Path) -> str:
    return COMPILING_NOTICE.sub("", log.read_text(encoding="utf-8", errors="replace"))


@contextmanager
def open_shell(folder: Path, logs: Path, environment: dict[str, str]) -> Iterator[Shell]:
    """All that the shell starts is in its own process group, which ends with it."""
    with subprocess.Popen(
        ["bash", "--noprofile", "--norc", "-o", "pipefail"],
        cwd=folder,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,
    ) as process:
        try:
            shell = Shell(process, logs)
            # If this program is killed, the shell comes to the end of its input and stops the group itself.
            shell.run("trap 'kill -KILL 0' EXIT")
            yield shell
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class Reader:
    """Follows the blocks of one page."""

    def __init__(self, shell: Shell, folder: Path, ports: dict[str, str]) -> None:
        self.shell = shell
        self.folder = folder
        # These two map what the page shows to what stands for it here.
        self.ports = ports
        self.run_ids: dict[str, str] = {}
        self.transcript = ""

    def follow(self, block: Block) -> None:
        refuse_other_hosts(block.text)
        if "file" in block.marks:
            self.write(block, block.marks["file"], "w")
        elif "append" in block.marks:
            self.write(block, block.marks["append"], "a")
        elif block.language == "sh":
            self.run_and_compare(block)
        else:
            raise PageError("the block is neither commands nor their output, so mark it `file`, `append` or `skip`")

    def localize(self, text: str) -> str:
        replacements = self.ports | self.run_ids
        return re.sub(r"\w+", lambda word: replacements.get(word[0], word[0]), text)

    def write(self, block: Block, name: str, mode: str) -> None:
        if f"`{name}`" not in block.introduction:
            raise PageError(f"the text before the block does not tell the reader that it goes in `{name}`")
        with (self.folder / name).open(mode, encoding="utf-8") as file:
            file.write(self.localize(block.text))

    def run_and_compare(self, block: Block) -> None:
        printed = ""

        def prints_what_is_shown() -> bool:
            nonlocal printed
            printed = self.run_commands(block)
            return block.output is None or self.match(block.output, printed)

        matched = wait_until(prints_what_is_shown) if "eventually" in block.marks else prints_what_is_shown()
        if not matched:
            shown = comparable(self.localize(block.output or "")).splitlines()
            found = comparable(printed).splitlines()
            difference = difflib.unified_diff(shown, found, "the page", "printed", lineterm="")
            raise PageError(f"$ {block.text}" + "\n".join(difference))

    def run_commands(self, block: Block) -> str:
        commands = [line for line in block.text.replace("\\\n", "").splitlines() if line.strip()]
        printed = ""
        for number, shown in enumerate(commands, start=1):
            command = PASTED_WORD.sub(self.paste, self.localize(shown))
            if "stepbox serve" in command and "--listen" not in command:
                raise PageError(f"$ {command}\nneeds --listen, so that its port can be replaced")
            if command.endswith("&"):
                self.start_job(command, block)
                continue
            status, log = self.shell.run(command)
            output = read_log(log)
            expected = int(block.marks.get("exit", 0)) if number == len(commands) else 0
            if status != expected:
                raise PageError(f"$ {command}\nexited with {status} and not {expected}, and printed:\n{output}")
            printed += output
            self.transcript += output
        return printed

    def paste(self, word: re.Match[str]) -> str:
        candidates: list[str] = re.findall(re.escape(word[1]) + r"[\w.~-]+", self.transcript)
        if not candidates:
            raise PageError(f"no earlier command has printed anything to paste for {word[0]}")
        return candidates[-1]

    def start_job(self, command: str, block: Block) -> None:
        if block.marks.get("listens") not in self.ports:
            raise PageError(f"$ {command}\nneeds the mark `listens`, with one of the page's ports")
        port = int(self.ports[block.marks["listens"]])
        _, log = self.shell.run(command)

        def is_listening() -> bool:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return True
            if self.shell.run("kill -0 $!")[0] != 0:
                raise PageError(f"$ {command}\nhas ended, and printed:\n{read_log(log)}")
            return False

        if not wait_until(is_listening):
            raise PageError(f"$ {command}\ndid not listen in {PATIENCE_SECONDS} s, and printed:\n{read_log(log)}")

    def match(self, shown: str, printed: str) -> bool:
        """Says whether the output is as shown, and learns the ids of any runs that it shows for the first time."""
        new_ids: set[str] = set()

        def capture(run_id: re.Match[str]) -> str:
            if run_id[0] in self.run_ids.values():
                return run_id[0]
            if run_id[0] in new_ids:
                return f"(?P=run_{run_id[0]})"
            new_ids.add(run_id[0])
            return f"(?P<run_{run_id[0]}>[0-9a-f]{{16}})"

        pattern = ""
        for line in comparable(self.localize(shown)).splitlines():
            if line.strip() == "…":
                pattern += r"(?:.*\n)*?"
            else:
                pattern += RUN_ID.sub(capture, re.escape(line)).replace("…", ".*") + r"\n"
        found = re.fullmatch(pattern, comparable(printed))
        if found is None:
            return False
        self.run_ids.update({run_id: found[f"run_{run_id}"] for run_id in new_ids})
        return True


def follow_page(binary: Path, page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    blocks = read_blocks(text)
    with ExitStack() as cleanup:
        home = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="stepbox-manual-")))
        folder = home / "work"
        folder.mkdir()
        ports = {port: reserve_port(cleanup) for port in set(LOOPBACK_PORT.findall(text))}
        shell = cleanup.enter_context(open_shell(folder, home, make_environment(binary, home)))
        reader = Reader(shell, folder, ports)
        for block in blocks:
            if "skip" not in block.marks:
                try:
                    reader.follow(block)
                except PageError as error:
                    raise PageError(f"line {block.line}: {error}") from None
            elif reason := block.marks["skip"]:
                print(f"{page}: line {block.line}: skipped: {reason}")
            else:
                raise PageError(f"line {block.line}: `skip` needs a reason")


def main() -> int:
    if len(sys.argv) < 3:
        print("usage: run.py STEPBOX_BINARY PAGE...", file=sys.stderr)
        return 2
    # An exception unwinds the stack, and so stops what the page has started.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    binary = Path(sys.argv[1]).resolve(strict=True)
    status = 0
    for page in map(Path, sys.argv[2:]):
        started = time.monotonic()
        try:
            follow_page(binary, page)
            print(f"{page}: passed in {time.monotonic() - started:.1f} s", flush=True)
        except PageError as error:
            print(f"{page}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
