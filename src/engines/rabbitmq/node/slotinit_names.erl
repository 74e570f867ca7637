%% Gives each replica on the disk its entry in Ra's table of names, before Ra opens that.
%%
%% Ra saves the table no sooner than half a second after a queue's declaration, and confirms messages
%% meanwhile. After a crash it drops the log of a replica that the table lacks. If all nodes crash,
%% the queue so loses its messages, and never has a leader again.
-module(slotinit_names).

-export([restore_all/0]).

-spec restore_all() -> [ok].
restore_all() ->
    Data = os:getenv("RABBITMQ_MNESIA_BASE"),
    [restore(filename:join(Data, Name)) || Name <- filelib:wildcard("*/*/*/names.dets", Data)].

%% Ra reports a table that cannot be opened.
-spec restore(file:filename()) -> ok.
restore(Table) ->
    case dets:open_file(?MODULE, [{file, Table}, {repair, false}]) of
        {ok, Open} ->
            Folder = filename:dirname(Table),
            [enter(Open, Replica) || {Name, _} = Replica <- replicas(Folder), is_lost(Open, Name, Folder)],
            ok = dets:sync(Open),
            ok = dets:close(Open);
        {error, _} ->
            ok
    end.

%% The name and the id of each replica. The newest comes first, since the folder of a deleted queue
%% with the same name may be left.
-spec replicas(file:filename()) -> [{atom(), binary()}].
replicas(Folder) ->
    Configs = [filename:join(Folder, Name) || Name <- filelib:wildcard("*/config", Folder)],
    Found = [
        {filelib:last_modified(Config), Name, Id}
     || Config <- Configs, {ok, [#{id := {Name, _}, uid := Id}]} <- [file:consult(Config)]
    ],
    [{Name, Id} || {_, Name, Id} <- lists:reverse(lists:sort(Found))].

%% The table may also still name a queue that was deleted just before this one was declared.
-spec is_lost(dets:tab_name(), atom(), file:filename()) -> boolean().
is_lost(Table, Name, Folder) ->
    case dets:lookup(Table, Name) of
        [{_, Id}] -> not filelib:is_dir(filename:join(Folder, Id));
        [] -> true
    end.

-spec enter(dets:tab_name(), {atom(), binary()}) -> ok.
enter(Table, {Name, _} = Replica) ->
    ok = dets:insert(Table, Replica),
    logger:warning("slotinit: the replica ~ts had lost its entry in the table of names, and has it again", [Name]).
