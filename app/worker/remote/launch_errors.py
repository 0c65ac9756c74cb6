"""Names why a worker did not start, from what its launch command printed."""

import re

_CAUSES = (
    (
        r"Host key verification failed|REMOTE HOST IDENTIFICATION",
        "ssh does not know its host key, or the key has changed. Log in once with ssh, and check the key.",
    ),
    (
        r"Permission denied \(|Too many authentication failures",
        "the login was refused. ssh must get in with no password: use a key, and ssh-add if it has a passphrase.",
    ),
    (r"Could not resolve hostname|hostname contains invalid", "ssh knows no host of that name."),
    (r"Connection refused|timed out|No route to host|Network is unreachable", "the host cannot be reached."),
    (
        r"kernelscope\S*: (command )?not found|not found: \S*kernelscope|kernelscope\S*: No such file"
        r"|No module named '?kernelscope|kernelscope\S*: executable file not found",
        "Kernelscope is not installed there, or is not on the PATH of a command that has no terminal. "
        "Install it, or give its full path in the worker's launch command.",
    ),
    (r"No built-in kernel is named 'worker'", "its Kernelscope is an older version, which cannot be a worker."),
)


def why_no_start(errors: list[str], printed: list[str], status: int | None) -> str:
    """Says why a worker did not start. `printed` is its standard output. With no status, it is still running."""
    text = "\n".join([*printed, *errors])
    for pattern, cause in _CAUSES:
        if found := re.search(rf"^.*({pattern}).*$", text, re.MULTILINE):
            return f"{cause} ({found[0].strip()})"
    ending = "did not start it in time" if status is None else f"ended with status {status}"
    if printed:
        return f"the login printed a banner or a prompt ({printed[-1]!r}), and {ending}. A login must ask nothing."
    return f"its launch command {ending}." + (f" ({errors[-1]})" if errors else "")
