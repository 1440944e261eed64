import fnmatch
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions.policy import globs, rules

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    "rule",
    ["sh", "sh(git status*)", " sh( ls ) ", "write(docs/**)", "read(~/x/*.{a,b})", "fetch(*)", "f", "mcp.github.*"],
)
def test_well_formed_rules_pass(rule):
    assert rules.check_rule(rule) is None


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("", "expected a function's name"),
        ("git status", "expected a function's name"),
        ("sh(git", "closing parenthesis"),
        ("sh()", "empty"),
        ("edit(src/**)", "use write"),
        ("Bash(ls)", "only read, write, sh, unjailed, fetch, net"),
        ("net(https://pypi.org)", "expected a host"),
        ("net(pypi.org:99999)", "expected a host"),
        ("write(../x)", "'..'"),
        ("write({a,b)", "never closed"),
        ("read([z-a])", "backwards"),
        ("fetch(example.com)", "scheme"),
    ],
)
def test_a_malformed_rule_is_refused_with_its_cause(rule, cause):
    with pytest.raises(ValueError, match=re.escape(cause)):
        rules.check_rule(rule)


@seeded
@given(st.text("ab*", max_size=8), st.text("ab", max_size=8))
def test_stars_match_as_in_fnmatch(pattern, text):
    assert rules.matches(pattern, text) == fnmatch.fnmatchcase(text, pattern)


@seeded
@given(st.text("a *\\\n()", min_size=1, max_size=8).filter(str.strip))
def test_an_escaped_text_is_a_rule_for_that_text_alone(text):
    assert rules.pieces(rules.parse_rule(f"sh({rules.escape(text)})").pattern) == [text]


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("*.py", ["a.py", ".py"], ["d/a.py", "a.pyc"]),
        ("**/*.py", ["a.py", "d/e/a.py"], ["a.py/x"]),
        ("d/**", ["d", "d/a", "d/e/\n"], ["dd/a"]),
        ("./a/**/b", ["a/b", "a/x/y/b"], ["a/xb"]),
        ("{a,b/{c,d}}.?", ["a.x", "b/d.y"], ["b.x", "a./"]),
        ("a[!x]b", ["ayb"], ["axb", "a/b"]),
        (r"\[id].\{a,b}", ["[id].{a,b}"], ["i.a"]),
    ],
)
def test_globs(pattern, matching, others):
    expression = re.compile(globs.translate(pattern))
    assert [path for path in matching + others if expression.fullmatch("/" + path)] == matching


@seeded
@given(st.lists(st.sampled_from(["a", "b", "*", "?", "[ab]", "[!a]", "[a-b]"]), min_size=1), st.text("abc", min_size=1))
def test_a_name_matches_as_in_fnmatch(tokens, name):
    pattern = "".join(tokens)
    assert bool(re.fullmatch(globs.translate(pattern), "/" + name)) == fnmatch.fnmatchcase(name, pattern)


def test_no_glob_takes_for_ever():
    assert not re.fullmatch(globs.translate("*a" * 50 + "b"), "/" + "a" * 255)
    for pattern in ("{a,b}" * 50, "**/a/" * 50, "a" * 5000):
        with pytest.raises(ValueError, match="at most"):
            globs.translate(pattern)
