%% What only a person can make safe, as `slotinit status` shows it.
-module(slotinit_risks).

-export([list/1, names/1]).
-export_type([risk/0]).

-import(slotinit, [text/2]).

-define(MOST_NAMES, 5).

-type risk() :: #{code := atom(), text := binary(), remedy := binary()}.

%% Lacking has the queues that this node could not get a replica of, each with the reason.
-spec list([{binary(), binary()}]) -> [risk()].
list(Lacking) ->
    classic(slotinit_classic:protected()) ++
        stranded(slotinit_removal:stranded()) ++
        lacking(Lacking) ++
        limited([Q || Q <- slotinit_replicas:queues(), has_default_limit(Q)]) ++
        [alarm(Resource, Node) || {{resource_limit, Resource, Node}, _} <- rabbit_alarm:get_alarms()].

-spec names([amqqueue:amqqueue()]) -> binary().
names(Queues) ->
    Names = lists:sort([slotinit_replicas:name(Q) || Q <- Queues]),
    More = [text(" and ~b more", [length(Names) - ?MOST_NAMES]) || length(Names) > ?MOST_NAMES],
    text("~ts", [[lists:join(", ", lists:sublist(Names, ?MOST_NAMES)), More]]).

-spec risk(atom(), binary(), binary()) -> risk().
risk(Code, Text, Remedy) -> #{code => Code, text => Text, remedy => Remedy}.

-spec classic([amqqueue:amqqueue()]) -> [risk()].
classic([]) ->
    [];
classic(Queues) ->
    [risk('classic-queue',
          text("A classic queue is on one disk only: ~ts", [names(Queues)]),
          text("Let the consumers empty it, stop the clients, and run `~s`", [slotinit_classic:convert_command()]))].

-spec stranded([amqqueue:amqqueue()]) -> [risk()].
stranded([]) ->
    [];
stranded([First | _] = Queues) ->
    [risk('queue-without-majority',
          text("Most replicas of ~ts are on absent members", [names(Queues)]),
          text("Bring those members back. If their disks are gone, run `~ts`", [slotinit_removal:give_up_command(First)]))].

-spec lacking([{binary(), binary()}]) -> [risk()].
lacking([]) ->
    [];
lacking([{Name, Why} | Others]) ->
    [risk('missing-replica',
          text("~s has no replica of ~ts, nor of ~b others: ~ts", [node(), Name, length(Others), Why]),
          <<"This is tried again by itself. If it lasts, that member's log says why">>)].

%% One of the user's operator policies has taken the place of slotinit's, and names no limit.
-spec has_default_limit(amqqueue:amqqueue()) -> boolean().
has_default_limit(Q) ->
    not slotinit_replicas:is_stream(Q) andalso
        amqqueue:get_operator_policy(Q) =/= undefined andalso
        rabbit_policy:get(<<"delivery-limit">>, Q) =:= undefined andalso
        rabbit_misc:table_lookup(amqqueue:get_arguments(Q), <<"x-delivery-limit">>) =:= undefined.

-spec limited([amqqueue:amqqueue()]) -> [risk()].
limited([]) ->
    [];
limited(Queues) ->
    [risk('delivery-limit',
          text("A message is dropped after 20 deliveries from ~ts", [names(Queues)]),
          <<"Add \"delivery-limit\": -1, or a limit of your own, with `rabbitmqctl set_operator_policy`">>)].

-spec alarm(disk | memory, node()) -> risk().
alarm(Resource, Node) ->
    risk('resource-alarm',
         text("~s is short of ~s, so every member blocks its publishers", [Node, Resource]),
         <<"Give it more, or let the consumers catch up. `rabbitmq-diagnostics status` shows the limits">>).
