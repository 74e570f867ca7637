%% Ends a node that waits for a write which its metadata store has lost, so that slotinit starts it again.
%%
%% A virtual host writes to the store as it starts, and waits for the answer without a time limit. None
%% comes if the store's leader is replaced before it has passed that write on. Each other node asks this
%% one about its virtual hosts as it boots, so from then on no member can finish a restart.
-module(slotinit_lost_write).

-export([start/0]).

%% A store that works answers a write in far less time.
-define(PATIENCE_MS, 10000).

-spec start() -> ok.
start() ->
    _ = spawn(fun watch/0),
    ok.

%% A process that has not run at all has the same count of reductions as before.
-spec watch() -> no_return().
watch() ->
    Waiting = [{Pid, process_info(Pid, reductions)} || Pid <- virtual_hosts(), waits_for_store(Pid), store_works()],
    timer:sleep(?PATIENCE_MS),
    [slotinit:end_node("a virtual host cannot start, as the metadata store has lost its write")
     || {Pid, {reductions, _} = Count} <- Waiting, process_info(Pid, reductions) =:= Count, store_works()],
    watch().

%% Their supervisors answer no call while a start is under way, so this follows the links.
-spec virtual_hosts() -> [pid()].
virtual_hosts() ->
    [
        Pid
     || Supervisor <- links(whereis(rabbit_vhost_sup_sup)),
        Pid <- links(Supervisor),
        proc_lib:translate_initial_call(Pid) =:= {rabbit_vhost_process, init, 1}
    ].

-spec links(pid() | undefined) -> [pid()].
links(Pid) ->
    case is_pid(Pid) andalso process_info(Pid, links) of
        {links, Links} -> [Link || Link <- Links, is_pid(Link), node(Link) =:= node()];
        _ -> []
    end.

-spec waits_for_store(pid()) -> boolean().
waits_for_store(Pid) ->
    case process_info(Pid, current_stacktrace) of
        {current_stacktrace, Calls} -> lists:keymember(khepri_machine, 1, Calls);
        undefined -> false
    end.

%% Whether the store has a leader with a majority, and this node has applied all that it has committed.
-spec store_works() -> boolean().
store_works() ->
    slotinit:attempt(fun() -> khepri:fence(rabbit_khepri:get_store_id(), ?PATIENCE_MS) end) =:= {ok, ok}.
