"""Runs a shell line so that it fails if any part of it does. A crash ends early, and would be timed as a gain."""

from __future__ import annotations

import os
import re
import shutil
import signal

from tpu_bench.engine.causes import exit_text
from tpu_bench.system.redaction import shorten

# `set -e` misses a failure in `$(...)`, in a job that `wait` waits for among others, and before an `&&`.
_ON_ERROR = """trap '__status=$?; [[ $- != *e* ]] || printf "%s %s\\0" $__status "$BASH_COMMAND" >&{0}' ERR"""
_REPORT_LAST = '((!__s)) || [[ $- != *e* ]] || printf "?%s %s\\0" $__s "$__last" >&{0}; __last=$BASH_COMMAND'
# `jobs` leaves out one that has ended, so each shell notes its own as they start.
_NOTE_JOB = (
    "[[ ${{__shell-}} = $BASHPID ]] || __shell=$BASHPID __job=${{!:-}} __jobs=; "
    '[[ $__job = "${{!:-}}" ]] || __job=$! __jobs+=" $! "'
)
# bash forgets the `%` name of a job that has ended, so such a name stands for every job that has.
# A status below 0 is that of a `<(...)` which bash has collected already.
_WAIT = " ".join(
    [
        'wait() {{ case ${{1-}} in -*) __jobs=; command wait "$@"; return;; esac;',
        "local - __each __one __ids=; set +o posix;",  # in which a job can be waited for only once
        "(($#)) || __ids=$__jobs;",
        'for __each; do [[ $__each = %* ]] || {{ __ids+=" $__each"; continue; }};',
        'command wait "$__each" 2>/dev/null || {{ __one=$?; ((__one == 127)) || return $__one; }};',
        'for __one in $__jobs; do kill -0 $__one 2>/dev/null || __ids+=" $__one"; done; done;',
        "for __each in $__ids; do __jobs=${{__jobs/ $__each /}};",
        "command wait $__each || {{ __one=$?; ((__one < 0)) || return $__one; }}; done;",
        "(($#)) || command wait; }}",
    ]
)
# The last pipeline before a lone `&`.
_JOB = re.compile(r"(?<![^;&\n])([^;&\n]|(?<=[<>])&|&>)*(?<![&<>|])&(?![&>]|\s*;;)")
_CONDITION = re.compile(r"[\s({]*((do|then|else)\s+|.*&&\s*)?((el)?if|while|until|!)\s")
_QUESTIONS = frozenset({"[", "[[", "test", "command", "which", "type", "read"})
_WORD = re.compile(r"""[^\s&|(){}"']+""")
_GUARD = re.compile(r"\|\||\b(if|while|until)\s|!\s")
_CRASHES = {128 + each for each in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)}
_GROUP = re.compile(r"[;\n](\s*(done|fi|esac|\})|[^()]*\))[^;\n]*&&|\w\s*\(\)")  # of several commands, or a function
_TEXT = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|(?<!\S)#.*""")


def strict(line: str, reports: int) -> list[str]:
    """Return the command, which writes the parts that failed to the descriptor `reports`."""
    if not re.search(r"[;&|\n`]|\$\(", line.strip()):
        return ["/bin/sh", "-c", line]
    if not (bash := shutil.which("bash")):
        return ["/bin/sh", "-eo", "pipefail", "-c", line]
    waits = bool(re.search(r"\bwait\b", line))
    before_each = "; ".join([_REPORT_LAST] * ("&&" in line) + [_NOTE_JOB] * waits)
    traps = [_ON_ERROR, *[_WAIT] * waits, *[f"trap '__s=$?; {before_each}' DEBUG"] * bool(before_each)]
    echo = ["-O", "xpg_echo"] * os.path.realpath("/bin/sh").endswith("dash")  # so that `echo` works as it does there
    script = f"{'; '.join(traps).format(reports)}; {_with_plain_jobs(line) if waits else line}"
    return [bash, "--posix", *echo, "-eETo", "pipefail", "-c", script, "sh"]


def _with_plain_jobs(line: str) -> str:
    """Rewrite a line so that bash keeps each job's status, and a trap runs after each job starts.

    Of a pipeline that has ended, it keeps only the last part's status. `&& :` makes that pipeline one process.
    """
    if re.search(r"\(\(|<<", line):  # in arithmetic or a here-document, `&` starts no job
        return line
    for job in reversed(list(_JOB.finditer(_TEXT.sub(lambda text: "_" * len(text[0]), line)))):
        line = f"{line[: job.end() - 1]}{' && :' * ('|' in job[0].replace('||', ''))} & :; {line[job.end() :]}"
    return f":; {line}"


def failed_part(line: str, reports: bytes) -> tuple[int, str] | None:
    """Return the exit code of the first part that failed, and a message."""
    for report in filter(None, reports.decode(errors="replace").split("\0")):
        status, _, part = report.partition(" ")
        code, program = int(status.removeprefix("?")), set(_WORD.findall(part.partition(" ")[0]))
        is_a_crash = code in _CRASHES and not _GUARD.search(line)  # also within quotes, where we cannot tell the parts
        if not status.startswith("?") or (program and program <= _unguarded(line)) or is_a_crash:
            part = "wait" if part == "return" else part  # see _WAIT
            where = ", or before it in a pipeline" * bool(re.search(rf"(?<!\|)\|\s*{re.escape(part[:20])}", line))
            hint = "; a `wall_time` counts only if every part works, so add `|| true` to one that may fail"
            return code, f"{exit_text(code)} at `{shorten(part, 100)}`{where}{hint}"
    return None


def _unguarded(line: str) -> set[str]:
    """Return the words of the commands whose failure `set -e` overlooks because of an `&&`, and that may not fail."""
    line = _TEXT.sub(lambda text: "" if text[0][0] == "#" else re.sub(r"[;&|\n()]", " ", text[0]), line)
    statements = re.split(r"[;\n]", re.sub(r"(\\|&&|\|)\n", lambda end: end[1].strip("\\"), line).strip("; \n"))
    required = ["" if _CONDITION.match(each) else each.rpartition("||")[2] for each in statements]
    if not ("&&" in line and _GROUP.search(line)):  # else all within a group or a function may stand before one
        required = [each.rpartition("&&")[0] for each in required[:-1]]
    return {word for each in required for word in _WORD.findall(each)} - _QUESTIONS
