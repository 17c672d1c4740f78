"""Each subscriber's records a minute, by Quix Streams: SERVERS TOPIC RECORDS."""

import sys
import tempfile
import uuid
from datetime import timedelta

from quixstreams import Application

servers, name, records = sys.argv[1:]
with tempfile.TemporaryDirectory() as state:
    app = Application(
        servers, consumer_group=uuid.uuid4().hex, auto_offset_reset="earliest", state_dir=state
    )
    topic = app.topic(name, timestamp_extractor=lambda value, *_: int(value["time"] * 1000))
    app.dataframe(topic).tumbling_window(timedelta(minutes=1)).count().current()
    assert len(app.run(count=int(records))) == int(records)
