%% Takes nodes out of the cluster and out of its queues, and says beforehand what that would lose.
-module(slotinit_removal).

-export([check/1, forget/1, drop_non_members/0, recover/0, give_up/2]).
-export([stranded/0, give_up_command/1]).

-import(slotinit, [text/2]).
-import(slotinit_replicas, [is_stream/1, holders/1, server/2, name/1]).

-define(COORDINATOR, rabbit_stream_coordinator).
-define(CALL_MS, 5000).

%% Refuses if a queue needs that node's disk.
-spec check(node()) -> ok.
check(Node) ->
    Others = rabbit_nodes:list_running() -- [Node],
    Voters = voters(Others),
    Classic = [Q || Q <- slotinit_classic:protected(), amqqueue:qnode(Q) =:= Node],
    Replicated = [
        Q
     || Q <- slotinit_replicas:queues(),
        lists:member(Node, holders(Q)),
        not slotinit:is_majority(Voters(Q), holders(Q))
    ],
    case {Classic, Replicated} of
        {[], []} ->
            ok;
        {[First | _], _} ->
            refuse("~s has the only copy of the classic ~ts. Convert it while that member runs, with "
                   "`~s`. If its disk is gone, make the queue anew and empty with `~ts`",
                   [Node, slotinit_risks:names(Classic), slotinit_classic:convert_command(),
                    give_up_command(First)]);
        {[], [First | _]} ->
            refuse("without ~s, no majority of current replicas is left of ~ts. Bring the absent "
                   "members back, and wait until all are synced. If their disks are gone, go on with "
                   "what is left of the queue by `~ts`",
                   [Node, slotinit_risks:names(Replicated), give_up_command(First)])
    end.

-spec refuse(io:format(), [term()]) -> no_return().
refuse(Format, Values) -> throw({refused, text(Format, Values)}).

%% A function that gives those of these nodes on which a queue has a running replica with a vote.
-spec voters([node()]) -> fun((amqqueue:amqqueue()) -> [node()]).
voters(Nodes) ->
    Answers = erpc:multicall(Nodes, rabbit_quorum_queue, all_replica_states, [], ?CALL_MS),
    States = [Answer || {ok, Answer} <- Answers],
    fun(Q) ->
        case is_stream(Q) of
            true ->
                [Node || {Node, _} <- States];
            false ->
                {Name, _} = server(Q, node()),
                [Node || {Node, #{Name := State}} <- States, State =:= leader orelse State =:= follower]
        end
    end.

%% Each step can be repeated. It succeeds only once nothing lists the node.
-spec forget(node()) -> ok.
forget(Node) ->
    check(Node),
    case lists:member(Node, members()) of
        true -> ok = rabbit_db_cluster:forget_member(Node, false);
        false -> ok
    end,
    Listing = fun() -> [Q || Q <- slotinit_replicas:queues(), lists:member(Node, holders(Q))] end,
    Failures = [Failure || Q <- Listing(), Failure <- [drop(Q, Node)], Failure =/= ok],
    ok = ?COORDINATOR:forget_node(Node),
    case Listing() of
        [] -> ok;
        Left -> refuse("~s is still a member of ~ts: ~0tP", [Node, slotinit_risks:names(Left), Failures, 20])
    end.

%% The engine gives an empty list where it could not tell.
-spec members() -> [node(), ...].
members() ->
    case rabbit_nodes:list_members() of
        [] -> refuse("the cluster's members are unknown", []);
        Members -> Members
    end.

-spec drop(amqqueue:amqqueue(), node()) -> ok | tuple().
drop(Q, Node) ->
    case is_stream(Q) of
        true ->
            #{name := Id} = amqqueue:get_type_state(Q),
            case ?COORDINATOR:delete_replica(Id, Node) of
                {ok, Result, _} -> Result;
                Error -> Error
            end;
        false ->
            rabbit_quorum_queue:delete_member(Q, Node)
    end.

%% A queue can list a node that has left the cluster, which then counts against its majority.
-spec drop_non_members() -> [ok | tuple()].
drop_non_members() ->
    %% A queue that is read first cannot list a node that joined after the members were read.
    Queues = slotinit_replicas:queues(),
    {Members, Running} = {members(), rabbit_nodes:list_running()},
    [drop(Q, Node) || Q <- Queues, slotinit:is_majority(Running, holders(Q)), Node <- holders(Q) -- Members].

%% The quorum queues and streams that cannot serve with the nodes that run.
-spec stranded() -> [amqqueue:amqqueue()].
stranded() ->
    Queues = slotinit_replicas:queues(),
    Running = rabbit_nodes:list_running(),
    [Q || Q <- Queues, not slotinit:is_majority(Running, holders(Q))].

%% This node is the only member by now. Makes it the only one of every queue too.
-spec recover() -> [ok].
recover() ->
    Replicated = [Q || Q <- slotinit_replicas:queues(), holders(Q) =/= [node()]],
    {Streams, Others} = lists:partition(
        fun(Q) -> is_stream(Q) andalso lists:member(node(), holders(Q)) end, Replicated),
    [recover_streams(Streams) || whereis(?COORDINATOR) =/= undefined],
    Classic = [Q || Q <- slotinit_classic:shared(), amqqueue:qnode(Q) =/= node()],
    [logger:warning("slotinit: ~ts", [salvage(Q, [node()])]) || Q <- Others ++ Classic].

%% Once the coordinator has a leader, it stops each stream's members, and holds an election as each
%% reports back. It never asks a stopped writer again. So the lost replicas must be gone before this
%% node's writers can report, and their supervisor is held back until then.
-spec recover_streams([amqqueue:amqqueue()]) -> [ok].
recover_streams(Streams) ->
    ok = sys:suspend(osiris_server_sup),
    try
        ok = ra_server_proc:force_shrink_members_to_current_member({?COORDINATOR, node()}),
        [ok = drop(Q, Node) || Q <- Streams, Node <- holders(Q) -- [node()]]
    after
        sys:resume(osiris_server_sup)
    end.

%% An operator's command, for one queue that waits for disks which are gone.
-spec give_up(binary(), binary()) -> binary().
give_up(VHost, Name) ->
    Running = rabbit_nodes:list_running(),
    case rabbit_amqqueue:lookup(rabbit_misc:r(VHost, queue, Name)) of
        {ok, Q} ->
            HasWriter = is_stream(Q) andalso lists:member(amqqueue:qnode(Q), Running),
            case slotinit:is_majority(Running, homes(Q)) of
                true ->
                    <<"This queue does not wait for an absent member, so nothing was changed.">>;
                false when HasWriter ->
                    <<"RabbitMQ cannot shrink a stream to its stopped writer, so nothing was changed. "
                      "Bring one of its other members back, or delete the stream.">>;
                false ->
                    salvage(Q, Running)
            end;
        {error, not_found} ->
            <<"There is no such queue in that virtual host.">>
    end.

-spec give_up_command(amqqueue:amqqueue()) -> binary().
give_up_command(Q) ->
    {resource, VHost, queue, Name} = amqqueue:get_name(Q),
    text("rabbitmqctl eval 'slotinit:give_up(_1, _2).' -- ~ts ~ts", [quote(VHost), quote(Name)]).

-spec quote(binary()) -> unicode:chardata().
quote(Word) -> [$', string:replace(Word, "'", "'\\''", all), $'].

-spec homes(amqqueue:amqqueue()) -> [node()].
homes(Q) ->
    case amqqueue:get_type(Q) of
        rabbit_classic_queue -> [amqqueue:qnode(Q)];
        _ -> holders(Q)
    end.

%% A queue that has no replica left is made anew. If it were only deleted, the engine would confirm
%% the messages that are meant for it, and drop them.
-spec salvage(amqqueue:amqqueue(), [node()]) -> binary().
salvage(Q, Running) ->
    case [Node || Node <- homes(Q), lists:member(Node, Running)] of
        [] ->
            slotinit_classic:declare_anew(Q, fun() -> erase_queue(Q) end),
            text("~ts had no copy on a member that is left. It is empty now.", [name(Q)]);
        Left ->
            shrink(Q, Left),
            text("~ts goes on with the messages that the remaining members have.", [name(Q)])
    end.

-spec erase_queue(amqqueue:amqqueue()) -> ok | {ok, non_neg_integer()}.
erase_queue(Q) ->
    case is_stream(Q) of
        true -> {ok, _} = rabbit_amqqueue:delete(Q, false, false, <<"slotinit">>);
        false -> ok = rabbit_amqqueue:internal_delete(Q, <<"slotinit">>)
    end.

-spec shrink(amqqueue:amqqueue(), [node(), ...]) -> ok | [ok].
shrink(Q, Left) ->
    case is_stream(Q) of
        true ->
            [ok = drop(Q, Node) || Node <- holders(Q) -- Left];
        false ->
            Length = fun(Node) -> maps:get(last_index, ra:key_metrics(server(Q, Node), ?CALL_MS), -1) end,
            {_, Longest} = lists:max([{Length(Node), Node} || Node <- Left]),
            {resource, VHost, queue, Name} = amqqueue:get_name(Q),
            ok = erpc:call(Longest, rabbit_quorum_queue, force_shrink_member_to_current_member, [VHost, Name])
    end.
