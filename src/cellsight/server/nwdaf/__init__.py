"""The analytics services of an NWDAF (3GPP TS 29.520), over the incidents of a data folder."""

from cellsight.server.nwdaf.routes import nwdaf_router

__all__ = ["nwdaf_router"]
