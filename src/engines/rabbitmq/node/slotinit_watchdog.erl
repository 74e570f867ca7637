%% Ends a node in which a part of the Raft library has crashed, as on a full disk, so that slotinit
%% starts it again from what is on the disk.
%%
%% A replica whose log writer is started again in place can stay behind for good. Once the library
%% gives up, the node runs on without its metadata. RabbitMQ 4.0 then takes each virtual host for
%% deleted, and removes the messages of its classic queues.
-module(slotinit_watchdog).

-export([start/0]).

-spec start() -> ok.
start() ->
    _ = spawn(fun watch/0),
    ok.

-spec watch() -> no_return().
watch() ->
    slotinit:await_boot(),
    Parts = [
        maps:get(Part, Names)
     || #{names := Names} <- [ra_system:fetch(quorum_queues), ra_system:fetch(coordination)],
        Part <- [wal, segment_writer, server_sup]
    ],
    Monitors = [monitor(process, Name) || Name <- [rabbit_khepri:get_ra_cluster_name() | Parts]],
    receive
        {'DOWN', _, process, {Ended, _}, _} ->
            %% A node that is stopping ends these processes on purpose.
            [slotinit:end_node(slotinit:text("this node cannot go on without ~s, which has ended", [Ended]))
             || rabbit:is_booted()]
    end,
    [demonitor(Monitor, [flush]) || Monitor <- Monitors],
    watch().
