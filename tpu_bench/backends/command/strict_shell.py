"""Runs a shell line so that it fails if any part of it does. A crash ends early, and would be timed as a gain."""

from __future__ import annotations

import os
import re
import shutil
import signal
from collections.abc import Iterable

from tpu_bench.engine.causes import exit_text
from tpu_bench.system.redaction import shorten

# `set -e` misses a failure in `$(...)`, in a job that `wait` waits for among others, and before an `&&`.
_ON_ERROR = """trap '__status=$?; [[ $- != *e* ]] || printf "%s %s\\0" $__status "$BASH_COMMAND" >&{0}' ERR"""
_REPORT_LAST = '((!__s)) || [[ $- != *e* ]] || printf "?%s %s\\0" $__s "$__last" >&{0}; __last=$BASH_COMMAND'
# Before this trap, the one above sees the status of a subshell's last command.
_SEE_THE_END = "((BASH_SUBSHELL == ${{__depth-0}})) || {{ __depth=$BASH_SUBSHELL; trap : EXIT; }}"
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
        "local - IFS=' ' __each __one __ids=; set +o posix;",  # in which a job can be waited for only once
        "(($#)) || __ids=$__jobs;",
        'for __each; do [[ $__each = %* ]] || {{ __ids+=" $__each"; continue; }};',
        'command wait "$__each" 2>/dev/null || {{ __one=$?; ((__one == 127)) || return $__one; }};',
        'for __one in $__jobs; do command kill -0 $__one 2>/dev/null || __ids+=" $__one"; done; done;',
        "for __each in $__ids; do __jobs=${{__jobs/ $__each /}};",
        "command wait $__each || {{ __one=$?; ((__one < 0)) || return $__one; }}; done;",
        "(($#)) || command wait; }};",
        # A job that the line ends itself has not failed.
        'kill() {{ command kill "$@" || return; case $1 in -9|-15|-*KILL|-*TERM|-*INT|[0-9]*) ;; *) return;; esac;',
        "local __each; for __each; do __jobs=${{__jobs/ $__each /}}; done; }}",
    ]
)
# The last pipeline before a lone `&`.
_JOB = re.compile(r"(?<![^;&\n])([^;&\n]|(?<=[<>])&|&>)*(?<![&<>|])&(?![&>]|\s*;;)")
_CONDITION = re.compile(r"[\s({]*((do|then|else)\s+|.*&&\s*)?((el)?if|while|until|!)\s")
_QUESTION = re.compile(r"\(\(|(\[\[?|test|command -[vV]|which|type|read)\s")
_WORD = re.compile(r"""[^\s&|(){}"'<>;`\\]+""")
_SUSPENDS = re.compile(r"&&|\|\||\b(if|while|until|trap)\s|!\s")  # what may hide a failure from _ON_ERROR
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
    before_each = "; ".join([_REPORT_LAST, _SEE_THE_END] * bool(_SUSPENDS.search(line)) + [_NOTE_JOB] * waits)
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
        code = int(status.removeprefix("?"))
        if not status.startswith("?") or _may_not_fail(line, part, code):
            part = "wait" if part.startswith("return") else part or "(...)"  # see _WAIT
            where = ", or before it in a pipeline" * bool(re.search(rf"(?<!\|)\|\s*{re.escape(part[:20])}", line))
            hint = "; a `wall_time` counts only if every part works, so add `|| true` to one that may fail"
            return code, f"{exit_text(code)} at `{shorten(part, 100)}`{where}{hint}"
    return None


def _may_not_fail(line: str, part: str, code: int) -> bool:
    """Judge a failure that `set -e` overlooked. Only a `||` after it excuses a crash."""
    # bash reports a command with other spaces and quotes, and adds numbers to its redirections.
    written, own = set(_WORD.findall(line)), _WORD.findall(part)
    words = {word for word in own if word in written and not word.isdecimal()} if written.issuperset(own[:1]) else set()

    def is_in(texts: Iterable[str]) -> bool:
        return bool(words) and any(words.issubset(_WORD.findall(each)) for each in texts)

    if code in _CRASHES:
        return not is_in(each.rpartition("||")[0] for each in _statements(line))
    return not _QUESTION.match(part) and is_in(_unguarded(line))


def _statements(line: str) -> list[str]:
    def plain(text: re.Match[str]) -> str:
        has_commands = text[0].startswith('"') and "$(" in text[0]
        return "" if text[0][0] == "#" else re.sub(r"[;\n()]" if has_commands else r"[;&|\n()]", " ", text[0])

    joined = re.sub(r"(\\|&&|\|)\n", lambda end: end[1].strip("\\"), _TEXT.sub(plain, line))
    return re.split(r"[;\n]", joined)


def _unguarded(line: str) -> list[str]:
    """Return the text of the commands whose failure `set -e` overlooks because of an `&&`, and that may not fail."""
    statements = _statements(line)
    required = ["" if _CONDITION.match(each) else each.rpartition("||")[2] for each in statements]
    if "&&" in line and _GROUP.search(";".join(statements)):  # all within a group or a function may stand before one
        return required
    return [each.rpartition("&&")[0] for each in required]
