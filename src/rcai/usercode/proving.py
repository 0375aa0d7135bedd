"""`remarks_on` has moved to `rcai.usercode.telling`."""

from rcai.usercode.telling import notices_on as remarks_on

__all__ = ["remarks_on"]
