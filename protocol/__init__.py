"""The wire: framing, message types and a blocking client."""

VERSION = "0.2.0"
