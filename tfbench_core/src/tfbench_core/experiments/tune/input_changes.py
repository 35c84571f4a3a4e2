"""The changes to a script's tf.data pipelines that should leave their batches as they are.

One line may build several pipelines, as in a function for both training and validation. An edit to
it must then suit them all.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import groupby, takewhile
from operator import or_

from tfbench_core.contract.check import Behaviour, Check, Pipeline, Site, Stage
from tfbench_core.experiments.tune.change import Change, Part
from tfbench_core.experiments.tune.edits import TF, Append, Edit, Move, SetArgument
from tfbench_core.experiments.tune.sources import Sources
from tfbench_core.results.display import quantity

_AUTOTUNE = f"{TF}.data.AUTOTUNE"
_SHARE_OF_FREE_MEMORY = 0.25
_REORDERING = "shuffle", "repeat"
_READERS = "TFRecord", "TextLine", "FixedLengthRecord"
_LAST = 2  # A prefetch comes after whatever else is put at its site.


def propose(check: Check, sources: Sources, free_memory: int) -> list[Change]:
    proposer = _Proposer(check, sources, _SHARE_OF_FREE_MEMORY * free_memory)
    found: list[Change] = []
    for pipeline in (each for each in check.pipelines if each.role != "other"):
        for change in proposer.for_pipeline(pipeline):
            if all(change.name != each.name for each in found):
                found.append(change)
    return found


def _sites(pipeline: Pipeline) -> list[Site | None]:
    return [site for site, _ in groupby(s.site for s in pipeline.stages if s.is_in_chain)]


def _behaviour(stages: Sequence[Stage]) -> Behaviour:
    return reduce(or_, (stage.behaviour for stage in stages), Behaviour())


class _Proposer:
    def __init__(self, check: Check, sources: Sources, room: float) -> None:
        self._pipelines, self._sources, self._room = check.pipelines, sources, room

    def for_pipeline(self, pipeline: Pipeline) -> Iterator[Change]:
        part: Part = "input" if pipeline.role == "train" else "validation_input"
        for propose in (self._cache, self._parallel, self._after_batching, self._prefetch):
            yield from propose(pipeline, part)

    def _made_at(self, site: Site | None) -> list[Stage]:
        return [stage for each in self._pipelines for stage in each.stages if stage.site == site]

    def _through(self, *sites: Site | None) -> list[Pipeline]:
        return [p for p in self._pipelines if any(stage.site in sites for stage in p.stages)]

    def _parallel(self, pipeline: Pipeline, part: Part) -> Iterator[Change]:
        sites: dict[Site, None] = {}
        for stage in (each for each in pipeline.stages if not each.is_parallel):
            if not stage.site:
                continue
            called, where = self._sources.called(stage.site), self._sources.place(stage.site)
            if stage.kind in _READERS:
                why = "that changes the order of the examples, if there are several files"
                title = "Read with num_parallel_reads"
                yield Change(title=title, where=where, part=part, saves=0.2, obstacle=why)
            elif called in ("map", "interleave") and called == stage.kind.lower():
                if state := _behaviour(self._made_at(stage.site)).state:
                    why, title = f"its function {state}", f"Run the {called} in parallel"
                    yield Change(title=title, where=where, part=part, saves=0.4, obstacle=why)
                else:
                    sites[stage.site] = None
        if sites:
            names = " and ".join(dict.fromkeys(map(self._sources.called, sites)))
            yield Change(
                title=f"Run the {names} in parallel",
                where=", ".join(dict.fromkeys(map(self._sources.place, sites))),
                part=part,
                saves=0.4,
                edits=tuple(
                    SetArgument(
                        site,
                        "num_parallel_calls",
                        _AUTOTUNE,
                        1 if self._sources.called(site) == "map" else 3,
                    )
                    for site in sites
                ),
            )

    def _prefetch(self, pipeline: Pipeline, part: Part) -> Iterator[Change]:
        last = pipeline.stages[-1].site
        kinds = {stage.kind for stage in pipeline.stages if stage.site == last}
        if not (last and self._sources.call(last)) or "Prefetch" in kinds:
            return
        # A prefetch would run such code at other moments than the training expects.
        found = _behaviour([stage for each in self._through(last) for stage in each.stages])
        yield Change(
            title="Prefetch",
            where=self._sources.place(last),
            part=part,
            saves=0.15,
            edits=(Append(last, f"prefetch({_AUTOTUNE})", _LAST),),
            obstacle=found.changing and f"the input {found.changing}",
        )

    def _cache(self, pipeline: Pipeline, part: Part) -> Iterator[Change]:
        obstacle = where = None
        for stage in reversed(pipeline.stages):
            if not (stage.cache_bytes and stage.site and self._sources.call(stage.site)):
                continue
            where = self._sources.place(stage.site)
            size = sum(each.cache_bytes or 0 for each in self._made_at(stage.site))
            if size > self._room:
                obstacle = (
                    f"it would take {quantity(size, 'bytes')}, over a quarter of the free memory"
                )
            elif any(each.later_use == "unknown" for each in self._made_at(stage.site)):
                obstacle = (
                    "the script later builds this pipeline in another way, which may be random"
                )
            elif edits := self._cache_edits(pipeline, stage.site):
                title = f"Cache {quantity(size, 'bytes')} of input"
                yield Change(title=title, where=where, part=part, saves=0.9, edits=edits)
                return
            else:
                obstacle = (
                    "a shuffle comes first, which tfbench cannot move. A cache would freeze it"
                )
        if obstacle and where:
            yield Change(
                title="Cache the input", where=where, part=part, saves=0.9, obstacle=obstacle
            )

    def _cache_edits(self, pipeline: Pipeline, site: Site) -> tuple[Edit, ...]:
        """Return the edits that cache after a call, with any shuffle and repeat after the cache."""
        called, sharing = self._sources.called, self._through(site)
        upstream = [_up_to(each, site) for each in sharing]
        others = (s for stages in upstream for s in stages if s.kind.lower() not in _REORDERING)
        if _behaviour(list(others)).why_not_repeatable:
            return ()
        stages = [stage for each in upstream for stage in each]
        reordering = (s for s in stages if s.kind == "Repeat" or s.behaviour.is_random)
        obstacles, cache = list(dict.fromkeys(s.site for s in reordering)), Append(site, "cache()")
        if not obstacles:
            return (cache,)
        if list(map(called, obstacles)) == ["list_files"] and (files := obstacles[0]):
            return self._list_files_in_order(files, cache)
        if not all(called(each) in _REORDERING for each in obstacles):
            return ()
        chain = _sites(pipeline)[: _sites(pipeline).index(site) + 1]
        movable = [each for each in chain if each in obstacles and each]
        if len(movable) == len(obstacles) and self._is_always(chain[chain.index(movable[0]) :]):
            return cache, *(Move(each, site) for each in movable)
        # The shuffle is conditional, or not in every pipeline. So the maps go ahead of it.
        kept = [each for each in chain if each not in obstacles]
        maps = list(takewhile(lambda each: called(each) == "map", reversed(kept)))[::-1]
        run = kept[-len(maps) - 1 :]
        if not maps or len(run) == len(maps) or not self._is_always(run, besides=obstacles):
            return ()
        if any(
            _sites(p).index(run[0]) > _sites(p).index(o)
            for p in sharing
            for o in obstacles
            if o in _sites(p)
        ):
            return ()
        return cache, *(Move(each, run[0]) for each in maps if each and run[0])

    def _list_files_in_order(self, files: Site, cache: Append) -> tuple[Edit, ...]:
        """`list_files` shuffles by itself, so the shuffle must be written out after the cache."""
        pipeline, call = self._through(files)[0], self._sources.call(files)
        chain = _sites(pipeline)
        if not (call and len(call.args) == 1 and files in chain and cache.site in chain):
            return ()
        if not self._is_always(chain[chain.index(files) : chain.index(cache.site) + 1]):
            return ()
        keywords = {each.arg: ast.unparse(each.value) for each in call.keywords}
        if keywords.get("shuffle", "True") != "True":
            return ()
        seed = f", seed={keywords['seed']}" if "seed" in keywords else ""
        shuffle = Append(cache.site, f"shuffle({TF}.data.UNKNOWN_CARDINALITY{seed})")
        return SetArgument(files, "shuffle", "False"), cache, shuffle

    def _is_always(self, run: Sequence[Site | None], besides: Sequence[Site | None] = ()) -> bool:
        """Whether any pipeline with one of these calls has them all in a row, for its own use."""
        for pipeline in self._through(*run):
            sites = [each for each in _sites(pipeline) if each not in besides]
            start = sites.index(run[0]) if run[0] in sites else len(sites)
            if sites[start : start + len(run)] != list(run):
                return False
        if not (first := run[0]):
            return False
        return all(each and self._sources.is_one_chain(first, each) for each in run[1:])

    def _after_batching(self, pipeline: Pipeline, part: Part) -> Iterator[Change]:
        called, chain = self._sources.called, _sites(pipeline)
        batch = next((site for site in chain if called(site) == "batch"), None)
        if not batch:
            return

        def may_be_passed(site: Site | None) -> bool:
            stages = self._made_at(site)
            is_plain = (
                all(s.is_elementwise and not s.later_use for s in stages)
                and not _behaviour(stages).why_not_repeatable
            )
            return called(site) in _REORDERING or (called(site) == "map" and is_plain)

        before = list(takewhile(may_be_passed, reversed(chain[: chain.index(batch)])))[::-1]
        maps = [site for site in before if site and called(site) == "map"]
        optional = [
            s.site for p in self._through(batch) for s in p.stages if called(s.site) in _REORDERING
        ]
        if maps and self._is_always([*maps, batch], besides=optional):
            yield Change(
                title="Map after the batching",
                where=", ".join(dict.fromkeys(map(self._sources.place, maps))),
                part=part,
                saves=0.6,
                edits=tuple(Move(site, batch) for site in maps),
            )


def _up_to(pipeline: Pipeline, site: Site) -> list[Stage]:
    last = max(index for index, stage in enumerate(pipeline.stages) if stage.site == site)
    return pipeline.stages[: last + 1]
