%% Repairs the tables in which Ra keeps its names and votes, before Ra opens them.
%%
%% After a crash, DETS writes such a table anew and renames it without a flush. A power loss in the
%% next half minute leaves the file empty, and the node then fails at every boot. So DETS is given a
%% copy to repair, which takes the table's place only once it is on the disk.
-module(slotinit_dets).

-export([repair_all/0]).

-spec repair_all() -> [ok].
repair_all() ->
    Data = os:getenv("RABBITMQ_MNESIA_BASE"),
    Tables = [filename:join(Data, Name) || Name <- filelib:wildcard("*/*/*/{meta,names}.dets", Data)],
    [repair(Table) || Table <- Tables, needs_repair(Table)].

%% Ra reports any other damage itself.
-spec needs_repair(file:filename()) -> boolean().
needs_repair(Table) ->
    case dets:open_file(?MODULE, [{file, Table}, {access, read}, {repair, false}]) of
        {ok, Open} -> ok = dets:close(Open), false;
        {error, {needs_repair, _}} -> true;
        {error, _} -> false
    end.

-spec repair(file:filename()) -> ok.
repair(Table) ->
    Copy = Table ++ ".repaired",
    {ok, _} = file:copy(Table, Copy),
    {ok, Open} = dets:open_file(?MODULE, [{file, Copy}]),
    ok = dets:close(Open),
    flush(Copy, []),
    ok = file:rename(Copy, Table),
    flush(filename:dirname(Table), [directory]).

-spec flush(file:filename(), [directory]) -> ok.
flush(Path, Modes) ->
    {ok, File} = file:open(Path, [read, raw | Modes]),
    ok = file:sync(File),
    ok = file:close(File).
