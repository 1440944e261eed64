"""One line for a call that a model learned from another agent, naming what to use here."""

import re
from collections.abc import Collection, Sequence


def _by_name(table: dict[str, str]) -> dict[str, str]:
    return {name: meant for meant, names in table.items() for name in names.split()}


TOOLS = _by_name(
    {
        "`read` {path}": "read readfile view viewfile viewimage open openfile cat",
        "`edit` {path, old, new}, or `write` {path, text} for a new file": (
            "edit applypatch patch applydiff multiedit editfile replace strreplace searchreplace replaceinfile"
        ),
        "`read` {path}, `edit` {path, old, new} or `write` {path, text}": "strreplaceeditor strreplacebasededittool",
        "`write` {path, text}": "write writefile writetofile create createfile",
        "`sh` {command}": (
            "sh bash shell exec execcommand executecommand shellcommand runcommand runshellcommand runterminalcmd "
            "terminal localshell containerexec python ls list listdir listfiles listdirectory"
        ),
        "`js` with `await grep(pattern)`": "grep search searchfiles grepsearch searchfilecontent",
        "`js` with `await glob(pattern)`": "glob find findfiles filesearch",
        "`js` with `await fetch(url)`": "webfetch",
        "`js` with `await plan(steps)`": "todowrite updateplan writetodos",
        "`js` with `await ask(question)`": "askuser askuserquestion question",
        "`js` with `await task(prompt)`": "task agent spawnagent",
        "`js` {code}": "js javascript node eval",
        "`wait` {job, ms}": "wait sleep bashoutput",
    }
)
ARGUMENTS = _by_name(
    {
        "path": "path filepath file filename targetfile absolutepath",
        "old": "oldstring oldstr oldtext search",
        "new": "newstring newstr newtext replace replacement",
        "all": "replaceall",
        "text": "content contents filetext",
        "offset": "startline line viewrange",
        "limit": "endline lines maxlines",
        "command": "cmd",
        "code": "script source input command",
        "timeoutMs": "timeout timeoutms",
        "cwd": "workdir directory dir workingdirectory",
        "background": "runinbackground isbackground",
        "job": "id jobid",
        "ms": "waitms milliseconds",
    }
)


def wrong_tool(name: str, tools: Sequence[str], functions: Collection[str]) -> str:
    if name in functions:
        advice = f"It is a function: use `js` with `await {name}(...)`"
    elif meant := TOOLS.get(_bare(name.removeprefix("functions.").removeprefix("tools."))):
        advice = f"Use {meant}"
    elif name.startswith("mcp"):
        advice = "Use `js` with `await mcp.SERVER.TOOL({...})`"
    else:
        advice = f"The tools are {', '.join(tools)}"
    return f"There is no tool {name[:100]!r}. {advice}."


def wrong_arguments(given: Collection[str], known: Sequence[str]) -> str:
    """What to do about each argument that the tool does not have; nothing if it has them all."""
    unknown = [name for name in given if name not in known][:10]
    advice = [
        f"use `{meant}` for `{name}`" if (meant := ARGUMENTS.get(_bare(name))) in known else f"drop `{name[:50]}`"
        for name in unknown
    ]
    return f"Nothing was done: {', '.join(advice)}" if advice else ""


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
