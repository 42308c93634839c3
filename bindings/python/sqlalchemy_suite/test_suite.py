from sqlalchemy.testing import suite
from sqlalchemy.testing.suite import *

import asyncpool


class ServerSideCursorsTest(suite.ServerSideCursorsTest):
    def _is_server_side(self, cursor):
        """The suite recognizes only the cursors of SQLAlchemy's own dialects."""
        return isinstance(cursor, asyncpool.SSCursor)
