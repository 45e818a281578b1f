"""Making, checking, publishing and measuring ranked lists."""
