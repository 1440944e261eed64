"""What `net` rules say of a connection from the jail."""

from collections.abc import Sequence

from sessions.policy.decision import ALLOW, Decision
from sessions.policy.rules import Rule, split_host
from sessions.policy.urls import LOOPBACK, fits_host, net_rule


def denying(denials: Sequence[Rule], names: Sequence[str], port: int) -> Rule | None:
    return next((rule for rule in denials if any(fits_host(rule.pattern or "*", name, port) for name in names)), None)


def judge(allowing: Sequence[Rule], host: str, port: int, private: Sequence[str]) -> Decision:
    """Only a rule that spells out a private address allows it: whoever owns a name can point it anywhere."""
    patterns = [rule.pattern or "*" for rule in allowing]
    spelled_out = [pattern for pattern in patterns if not pattern.startswith("*")]
    missing = [name for name in private if not any(fits_host(each, name, port) for each in spelled_out)]
    reason = f"no rule allows connections to {host}"
    if private and host not in private:
        reason = f"{host} is at {', '.join(private)}, on this machine or a private network"
    if host not in private and not any(fits_host(pattern, host, port) for pattern in patterns):
        missing.insert(0, host)
    offered = tuple(dict.fromkeys(net_rule(name, port) for name in missing))
    return Decision("ask", reason, offered) if missing else ALLOW


def local_ports(allowing: Sequence[Rule], denials: Sequence[Rule]) -> list[int]:
    named = (split_host(rule.pattern) for rule in allowing if rule.pattern)
    ports = {port for host, port in named if port and host in LOOPBACK}
    return sorted(port for port in ports if not denying(denials, ["localhost"], port))
