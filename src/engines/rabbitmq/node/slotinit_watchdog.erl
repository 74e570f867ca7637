%% Ends a node whose Raft library has given up, as it does on a full disk, so that slotinit starts it again.
%%
%% The node would otherwise run on for good without its metadata and its quorum queues. RabbitMQ 4.0
%% then also takes each virtual host for deleted, and removes the messages of its classic queues.
-module(slotinit_watchdog).

-export([start/0]).

-spec start() -> ok.
start() ->
    _ = spawn(fun watch/0),
    ok.

-spec watch() -> no_return().
watch() ->
    slotinit:await_boot(),
    #{names := #{server_sup := Queues}} = ra_system:fetch(quorum_queues),
    Monitors = [monitor(process, Name) || Name <- [rabbit_khepri:get_ra_cluster_name(), Queues]],
    receive
        {'DOWN', _, process, {Ended, _}, _} ->
            %% A node that is stopping ends these processes on purpose.
            [give_up(Ended) || rabbit:is_booted()]
    end,
    [demonitor(Monitor, [flush]) || Monitor <- Monitors],
    watch().

-spec give_up(atom()) -> no_return().
give_up(Ended) ->
    io:format(standard_error, "slotinit: this node cannot go on without ~s, which has ended~n", [Ended]),
    halt(1).
