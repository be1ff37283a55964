"""PostgreSQL's work for an import grows no faster than the file, in rows and pages read."""

from contextlib import closing

import pytest

from support import databases
from support.legacy import File

READ = """
SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes),
    (SELECT sum(heap_blks_hit + heap_blks_read + idx_blks_hit + idx_blks_read) FROM pg_statio_user_tables)"""
OTHERS = """
SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"""


@pytest.fixture
def assert_linear(sql, database_url, tmp_path):
    """`write(file, root, size)` fills a file. Four times the size may cost five times as much."""

    async def read_so_far():
        # A backend hands in its counts before it leaves pg_stat_activity.
        await databases.until(lambda: sql.fetchval(OTHERS))
        return await sql.fetchrow(READ)

    async def cost(write, size, refresh):
        with closing(File(tmp_path / f"{size}.db")) as file:
            write(file, f"root-{size}", size)
            if refresh:
                await file.load(database_url)
                file.execute("UPDATE agent_sessions SET name = 'Changed'")
            before = await read_so_far()
            report = await file.load(database_url, refresh=refresh)
        assert (report.conversations, report.left_behind) == (1, {})
        return [now - then for now, then in zip(await read_so_far(), before, strict=True)]

    async def check(write, refresh=False):
        (few_rows, few_pages), (rows, pages) = [await cost(write, size, refresh) for size in (500, 2000)]
        assert (0 < rows <= 5 * few_rows, 0 < pages <= 5 * few_pages) == (True, True), (
            f"{few_rows} rows and {few_pages} pages became {rows} and {pages}"
        )

    return check


def queued_turns(file, root, size):
    file.team(root, f"{root}-run", "running")
    for _ in range(size):
        file.turn(root, f"{root}-run", "queued")


def mapped_runs(file, root, size):
    file.add_exact_ownership()
    file.session(root)
    for n in range(size):
        run_id, worker = f"{root}-r{n:04}", f"{root}-w{n}"
        predecessor = f"{root}-r{n - 1:04}" if n else None
        file.run(run_id, root, continued_from_run_id=predecessor, originating_message_id=f"m{n}")
        file.session(worker, root, "writer")
        file.mapping(run_id, "writer", worker)
        file.turn(worker, run_id)
        file.turn(root, run_id)
        file.mail(run_id, "writer")
        file.task("draft", run_id)


async def test_queued_turns_of_one_root_cost_the_same_each(assert_linear):
    await assert_linear(queued_turns)


async def test_queued_turns_cost_the_same_each_apart_from_the_trigger_that_checks_them(assert_linear, sql):
    await sql.execute("ALTER TABLE agent_org_turns DISABLE TRIGGER active_turns_name_one_run")
    await assert_linear(queued_turns)


@pytest.mark.parametrize("refresh", [False, True])
async def test_mapped_runs_of_one_root_cost_the_same_each(assert_linear, refresh):
    await assert_linear(mapped_runs, refresh)
