%% Keeps a replica of every quorum queue and stream on this node. Each member grows only itself.
-module(slotinit_replicas).

-export([catch_up/1, grow/0]).
-export([queues/0, is_stream/1, holders/1, server/2, name/1]).

-import(slotinit, [text/2]).

-define(COORDINATOR, rabbit_stream_coordinator).
-define(CALL_MS, 5000).
%% A queue that has no leader for this long after the boot is broken. It must not keep the node from
%% serving all the others.
-define(ELECTION_MS, 30000).
%% A replica that has ended after this many starts within this time cannot read its log.
-define(MOST_STARTS, 3).
-define(STARTS_MS, 300000).

%% The quorum queues and streams.
-spec queues() -> [amqqueue:amqqueue()].
queues() ->
    Types = [rabbit_quorum_queue, rabbit_stream_queue],
    [Q || Q <- rabbit_db_queue:get_all(), lists:member(amqqueue:get_type(Q), Types)].

-spec is_stream(amqqueue:amqqueue()) -> boolean().
is_stream(Q) -> amqqueue:get_type(Q) =:= rabbit_stream_queue.

%% The nodes that the queue lists. From RabbitMQ 4.3 on, they can be the keys of a map.
-spec holders(amqqueue:amqqueue()) -> [node()].
holders(Q) ->
    case amqqueue:get_type_state(Q) of
        #{nodes := Nodes} when is_map(Nodes) -> maps:keys(Nodes);
        #{nodes := Nodes} -> Nodes
    end.

-spec server(amqqueue:amqqueue(), node()) -> ra:server_id().
server(Q, Node) -> {element(1, amqqueue:get_pid(Q)), Node}.

-spec name(amqqueue:amqqueue()) -> binary().
name(Q) -> text("~ts", [rabbit_misc:rs(amqqueue:get_name(Q))]).

%% Succeeds once this node has a voting replica of each queue, with all that its leader had committed.
-spec catch_up(integer()) -> ok | [].
catch_up(Since) ->
    IsPatient = erlang:monotonic_time(millisecond) - Since < ?ELECTION_MS,
    Running = rabbit_nodes:list_running(),
    Failures = maps:from_list(grow()),
    lists:foreach(
        fun(Q) ->
            Holders = holders(Q),
            case progress(Q) of
                caught_up ->
                    ok;
                no_leader ->
                    [ra:trigger_election(server(Q, node())) || not is_stream(Q), is_blank(Q)],
                    %% After a recovery, a stream lists its lost replicas until it has a writer.
                    CanElect = slotinit:is_majority(Running, Holders) orelse
                        slotinit:setting(start) =:= <<"recover">>,
                    [wait("~ts has no leader", [name(Q)]) || CanElect, IsPatient];
                behind ->
                    %% A stream takes no new replica while one of its others is away.
                    IsBlocked = is_stream(Q) andalso not lists:member(node(), Holders)
                        andalso Holders -- Running =/= [],
                    Why = maps:get(name(Q), Failures, <<"it is still being copied">>),
                    [wait("its replica of ~ts is not current: ~ts", [name(Q), Why]) || not IsBlocked]
            end
        end,
        queues()),
    join_coordinator(IsPatient).

%% Only the declaration of a quorum queue begins its first election, and a crash can cut that short.
-spec is_blank(amqqueue:amqqueue()) -> boolean().
is_blank(Q) ->
    IsEmpty = fun(Node) -> maps:get(last_index, metrics(server(Q, Node)), unknown) =:= 0 end,
    Holders = holders(Q),
    lists:member(node(), Holders) andalso Holders -- [node() | nodes()] =:= [] andalso lists:all(IsEmpty, Holders).

-spec wait(io:format(), [term()]) -> no_return().
wait(Format, Values) -> throw({refused, text(Format, Values)}).

%% A leader under load is always a little ahead, so the replica gets a second to reach where it was.
-spec progress(amqqueue:amqqueue()) -> caught_up | behind | no_leader.
progress(Q) ->
    case committed(Q) of
        no_leader -> no_leader;
        Target -> reach(Q, Target, 20)
    end.

-spec reach(amqqueue:amqqueue(), integer(), non_neg_integer()) -> caught_up | behind.
reach(Q, Target, Tries) ->
    case position(Q) of
        Position when is_integer(Position), Position >= Target -> caught_up;
        Position when is_integer(Position), Tries > 0 -> timer:sleep(50), reach(Q, Target, Tries - 1);
        _ -> behind
    end.

-spec committed(amqqueue:amqqueue()) -> integer() | no_leader.
committed(Q) ->
    case is_stream(Q) of
        true ->
            case offsets(Q) of
                Offsets when map_size(Offsets) > 0 -> lists:max(maps:values(Offsets));
                _ -> no_leader
            end;
        false ->
            case leader(Q) of
                {_, #{commit_index := Index}} -> Index;
                none -> no_leader
            end
    end.

%% How far this node's replica has come, or none if it has no vote.
-spec position(amqqueue:amqqueue()) -> integer() | none.
position(Q) ->
    case is_stream(Q) of
        true ->
            maps:get(node(), offsets(Q), none);
        false ->
            case metrics(server(Q, node())) of
                #{membership := voter, last_applied := Index} -> Index;
                _ -> none
            end
    end.

%% The last offset of each of a stream's replicas, by its writer's word.
-spec offsets(amqqueue:amqqueue()) -> #{node() => integer()}.
offsets(Q) ->
    try osiris_writer:query_replication_state(amqqueue:get_pid(Q)) of
        State -> maps:map(fun(_, {Offset, _}) -> Offset end, State)
    catch
        _:_ -> #{}
    end.

-spec leader(amqqueue:amqqueue()) -> {ra:server_id(), map()} | none.
leader(Q) ->
    Reachable = [Node || Node <- holders(Q), lists:member(Node, [node() | nodes()])],
    Replicas = [{server(Q, Node), metrics(server(Q, Node))} || Node <- Reachable],
    case [{Term, Replica} || {_, #{state := leader, term := Term}} = Replica <- Replicas] of
        [] -> none;
        Leaders -> element(2, lists:max(Leaders))
    end.

-spec metrics(ra:server_id()) -> map().
metrics(Server) ->
    try ra:key_metrics(Server, ?CALL_MS) catch _:_ -> #{} end.

%% Gives this node the replicas that it lacks. It returns the names of the queues that failed, each
%% with the reason. A node that is being drained has stopped its replicas on purpose.
-spec grow() -> [{binary(), binary()}].
grow() ->
    Results = [{name(Q), grow(Q)} || Q <- queues(), lacks(Q), rabbit:is_serving()],
    [{Name, text("~0tP", [Error, 20])} || {Name, Error} <- Results, Error =/= ok].

-spec lacks(amqqueue:amqqueue()) -> boolean().
lacks(Q) ->
    IsListed = lists:member(node(), holders(Q)),
    case is_stream(Q) of
        true -> not IsListed;
        false -> not IsListed orelse whereis(element(1, server(Q, node()))) =:= undefined
    end.

-spec grow(amqqueue:amqqueue()) -> ok | term().
grow(Q) ->
    try
        case is_stream(Q) of
            true -> grow_stream(Q);
            false -> grow_quorum_queue(Q, leader(Q))
        end
    catch
        _:Reason -> Reason
    end.

-spec grow_stream(amqqueue:amqqueue()) -> ok | {error, term()}.
grow_stream(Q) ->
    case committed(Q) of
        no_leader -> ok;
        _ -> ?COORDINATOR:add_replica(Q, node())
    end.

%% A queue without a leader is still being declared, or is reported as one without a majority.
-spec grow_quorum_queue(amqqueue:amqqueue(), {ra:server_id(), map()} | none) -> ok | term().
grow_quorum_queue(_, none) ->
    ok;
grow_quorum_queue(Q, {Leader, #{term := Term}}) ->
    Here = server(Q, node()),
    {ok, Members, _} = ra:members(Leader, ?CALL_MS),
    case {lists:member(Here, Members), lists:member(node(), holders(Q))} of
        {true, true} ->
            revive(Q, can_spare_this_node(Members, Term));
        {false, false} ->
            %% An attempt that was cut short may have left a server that the queue does not know.
            _ = ra:force_delete_server(quorum_queues, Here),
            rabbit_quorum_queue:add_member(Q, node(), promotable);
        _ ->
            %% It was cut short between the change of the queue and that of its record.
            _ = erpc:call(element(2, Leader), rabbit_quorum_queue, repair_amqqueue_nodes, [Q], ?CALL_MS),
            record_was_out_of_date
    end.

%% Starts a replica that has crashed, or whose queue was declared while this node was booting. A full
%% disk can leave a gap in its log, on which it crashes at each start. It is then removed, so that the
%% next round copies it anew.
-spec revive(amqqueue:amqqueue(), boolean()) -> ok | term().
revive(Q, CanSpare) ->
    Key = {?MODULE, starts, amqqueue:get_name(Q)},
    Now = erlang:monotonic_time(millisecond),
    case [Time || Time <- persistent_term:get(Key, []), Now - Time < ?STARTS_MS] of
        Starts when length(Starts) < ?MOST_STARTS; not CanSpare ->
            persistent_term:put(Key, [Now | Starts]),
            {_, Failed} = rabbit_quorum_queue:recover(amqqueue:get_vhost(Q), [Q]),
            case Failed of [] -> ok; _ -> replica_does_not_start end;
        _ ->
            ok = rabbit_quorum_queue:delete_member(Q, node()),
            persistent_term:put(Key, []),
            logger:warning("slotinit: the replica of ~ts keeps crashing, so it is copied anew", [name(Q)]),
            replica_was_damaged
    end.

%% A leader that a majority of other voters follows has every confirmed message.
-spec can_spare_this_node([ra:server_id()], non_neg_integer()) -> boolean().
can_spare_this_node(Members, Term) ->
    Others = [{Node, metrics(Server)} || {_, Node} = Server <- Members, lists:member(Node, nodes())],
    Voters = [Node || {Node, #{membership := voter, term := Theirs}} <- Others, Theirs =:= Term],
    slotinit:is_majority(Voters, [Node || {_, Node} <- Members]).

%% The streams' coordinator is a Raft group too. It looks for new nodes only once a minute, in which
%% the next disk could be replaced.
-spec join_coordinator(boolean()) -> ok | [].
join_coordinator(IsPatient) ->
    Running = rabbit_nodes:list_running(),
    Found = erpc:multicall(Running, erlang, whereis, [?COORDINATOR], ?CALL_MS),
    Servers = [{?COORDINATOR, node(Pid)} || {ok, Pid} <- Found, is_pid(Pid)],
    case Servers =/= [] andalso ra:members(Servers, ?CALL_MS) of
        false ->
            ok;
        {ok, Members, Leader} ->
            case lists:member({?COORDINATOR, node()}, Members) of
                true ->
                    ok;
                false ->
                    ra:cast_aux_command(Leader, maybe_resize_coordinator_cluster),
                    wait("the streams' coordinator has not taken it in", [])
            end;
        _ ->
            [wait("the streams' coordinator has no leader", []) || IsPatient]
    end.
