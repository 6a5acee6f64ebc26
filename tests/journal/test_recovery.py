import pytest

from tests.support import event, flip
from tests.support.engine import Driver
from tine_protocol.errors import Damaged, KernelError
from tined.journal import frames
from tined.store.disk import Disk


@pytest.fixture
def disk(tmp_path):
    opened = Disk.at(tmp_path)
    yield opened
    opened.close()


def crashed_after_three_puts(disk, tmp_path):
    driver = Driver(disk)
    oids = [driver.put(b"blob %d" % n) for n in range(3)]
    driver.die()
    (path,) = (tmp_path / "tined/journal").iterdir()
    return oids, path, list(frames.scan(path.read_bytes(), "journal"))


@pytest.mark.parametrize("kept", [1, 9, 25, 60])
def test_a_torn_last_frame_is_set_aside_and_writing_goes_on(disk, tmp_path, kept):
    oids, path, found = crashed_after_three_puts(disk, tmp_path)
    torn = path.read_bytes()[: found[-1].start + kept]
    path.write_bytes(torn)
    driver = Driver(disk)
    assert driver.engine.contents.has(oids) == [True, True, False]
    assert driver.put(b"blob 2") == oids[2]
    (aside,) = (tmp_path / "tined/aside").iterdir()
    assert aside.read_bytes() == torn[found[-1].start :].rstrip(b"\0")


@pytest.mark.parametrize("offset", [0, 10, 17, 22, 40])
def test_a_bad_frame_before_a_good_one_serves_reads_and_refuses_writes(disk, tmp_path, offset):
    oids, path, found = crashed_after_three_puts(disk, tmp_path)
    flip(path, found[-2].start + offset)
    before = path.read_bytes()
    driver = Driver(disk)
    assert driver.engine.contents.has(oids) == [True, False, True]
    with pytest.raises(Damaged, match="tine repair"):
        driver.put(b"more")
    assert path.read_bytes() == before


def test_a_recorded_copy_of_the_journal_is_not_mistaken_for_frames(disk, tmp_path):
    driver = Driver(disk)
    first = driver.put(b"first")
    (path,) = (tmp_path / "tined/journal").iterdir()
    driver.put(path.read_bytes().rstrip(b"\0") + b"end")
    driver.die()
    flip(path, list(frames.scan(path.read_bytes(), "journal"))[-1].end - 1)
    recovered = Driver(disk)
    assert recovered.engine.log.refusal is None
    assert recovered.engine.contents.has([first]) == [True]


def test_a_journal_from_a_later_release_is_refused_untouched(disk, tmp_path):
    _, path, _ = crashed_after_three_puts(disk, tmp_path)
    flip(path, 6)
    with pytest.raises(KernelError, match="upgrade tined"):
        Driver(disk)
    assert path.exists()


class Killed(BaseException):
    pass


class DyingDisk(Disk):
    steps_left = None

    def step(self):
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left < 0:
                raise Killed

    def rename(self, source, target):
        self.step()
        super().rename(source, target)

    def unlink(self, path):
        self.step()
        super().unlink(path)


@pytest.mark.parametrize("compression", ["zstd", None])
def test_a_kill_at_any_step_of_a_checkpoint_loses_and_repeats_nothing(tmp_path, compression):
    steps = 0
    while True:
        (folder := tmp_path / str(steps)).mkdir()
        disk = DyingDisk.at(folder)
        driver = Driver(disk, compression)
        handle = driver.start("heads/main")
        acknowledged = [driver.append(handle, event(n)) for n in range(2)]
        disk.steps_left = steps
        try:
            driver.checkpoint()
        except Killed:
            driver.die()
        else:
            break
        disk.steps_left = None
        driver = Driver(disk)
        assert driver.events("heads/main") == acknowledged
        driver.checkpoint()
        assert (folder / "refs/heads/main").read_text() == driver.read_ref("heads/main") + "\n"
        assert len((folder / "logs/heads/main").read_text().splitlines()) == 2
        assert not [*folder.glob("refs/tags/*"), *folder.glob("refs/*/*.lock")]
        assert len(list(folder.glob("packs/*.tpk"))) == len(list(folder.glob("packs/*.tidx")))
        driver.die()
        disk.close()
        steps += 1
    assert steps >= 7
