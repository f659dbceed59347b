from clusterman.aws.feed import Feed
from clusterman.errors import ObservationError


class Source:
    def __init__(self):
        self.now, self.value, self.reads = 0, 1, []
        self.feed = Feed("read", self.read, lambda: self.now, valid_seconds=100, longest_retry_seconds=40)

    def read(self, keys):
        self.reads.append((self.now, keys))
        if self.value is None:
            raise ObservationError("no")
        return dict.fromkeys(keys, self.value)

    def load(self, now, *keys):
        self.now = now
        first = self.feed.load(keys)
        self.feed.wait(5)
        return first


def test_only_new_and_expired_keys_are_read():
    source = Source()
    for now in (0, 50, 100):
        source.load(now, *"ab"[: 1 + bool(now)])
    assert source.reads == [(0, ["a"]), (50, ["b"]), (100, ["a"])]


def test_only_a_first_load_is_worth_waiting_for():
    source = Source()
    assert [source.load(0, "a"), source.load(100, "a"), source.load(100, "b")] == [True, False, True]


def test_failures_back_off_and_keep_the_last_values():
    source = Source()
    source.load(-100, "a")
    source.value = None
    for now in range(0, 120, 10):
        source.load(now, "a")
    assert [now for now, _ in source.reads[1:]] == [0, 10, 30, 70, 110]
    assert source.feed.values == {"a": 1}


def test_the_values_are_the_same_object_until_one_changes():
    source = Source()
    source.load(0, "a")
    before = source.feed.values
    source.load(100, "a")
    assert source.feed.values is before
