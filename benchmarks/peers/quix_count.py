"""Each subscriber's records a minute, by Quix Streams: SERVERS TOPIC RECORDS."""

import sys
import tempfile
import uuid
from datetime import timedelta
from itertools import count

from quixstreams import Application

servers, name, records = sys.argv[1:]
with tempfile.TemporaryDirectory() as state:
    app = Application(
        servers, consumer_group=uuid.uuid4().hex, auto_offset_reset="earliest", state_dir=state
    )
    topic = app.topic(name, timestamp_extractor=lambda value, *_: int(value["time"] * 1000))
    counts, seen = app.dataframe(topic).tumbling_window(timedelta(minutes=1)).count(), count()
    counts.current().update(lambda _: next(seen))
    app.run(count=int(records), collect=False)
    assert next(seen) == int(records)
