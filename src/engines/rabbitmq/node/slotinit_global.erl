%% Renews the connection to a node with which Erlang's name server, `global`, has fallen out of step.
%%
%% `global` forgets a node when an attempt to reach it fails, even if that node has meanwhile connected
%% from a new address. Each boot and each stop of RabbitMQ then waits for `global` without a time limit.
%% RabbitMQ's own remedy only feigns a new connection, once, and can leave both sides waiting.
-module(slotinit_global).

-export([start/0]).

-define(PAUSE_MS, 1000).
%% This is longer than Erlang waits for a silent node, and shorter than RabbitMQ waits with its remedy.
-define(PATIENCE_MS, 15000).

-spec start() -> ok.
start() ->
    _ = spawn(fun watch/0),
    ok.

-spec watch() -> no_return().
watch() ->
    timer:sleep(?PAUSE_MS),
    [reconnect(Node) || Node <- nodes(), is_out_of_step(Node)],
    watch().

%% The call sends nothing to that node. It returns at once if the two are in step, or when the node is gone.
-spec is_out_of_step(node()) -> boolean().
is_out_of_step(Node) ->
    try erpc:call(node(), global, sync, [[Node]], ?PATIENCE_MS) of
        _ -> false
    catch
        error:{erpc, timeout} -> true
    end.

-spec reconnect(node()) -> boolean() | ignored.
reconnect(Node) ->
    logger:warning("slotinit: Erlang's name server is out of step with ~s, so the connection is made anew", [Node]),
    _ = erlang:disconnect_node(Node),
    net_kernel:connect_node(Node).
