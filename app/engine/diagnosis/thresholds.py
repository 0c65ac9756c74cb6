"""The constants of the diagnosis, each with its reason. docs/findings.md gives the method."""

# An error is gone once it is so many times smaller, and under this relative RMS. What is left may be a lesser fault.
GONE_BY, GONE_BELOW = 50, 0.01
# From this relative RMS error on, a value is lost altogether, as by an overflow, and not just rounded.
LOST = 0.5
