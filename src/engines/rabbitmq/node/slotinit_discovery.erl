%% A peer discovery backend that names the members which slotinit has found live. An empty node so
%% joins in the middle of its first boot, and never serves as a cluster of its own.
-module(slotinit_discovery).

-export([config/0]).
-export([list_nodes/0, supports_registration/0, lock/1, unlock/1]).

%% After its last retry the engine would go on alone.
-spec config() -> [{atom(), term()}].
config() ->
    [{peer_discovery_backend, ?MODULE}, {discovery_retry_limit, 1 bsl 40}, {discovery_retry_interval, 2000}].

%% Each attempt takes any one of them, as a member may have stopped since this node started.
-spec list_nodes() -> {ok, {node(), disc}}.
list_nodes() ->
    Live = slotinit:setting(live),
    {ok, {binary_to_atom(lists:nth(rand:uniform(length(Live)), Live)), disc}}.

-spec supports_registration() -> false.
supports_registration() -> false.

%% slotinit admits one newcomer at a time.
-spec lock([node()]) -> not_supported.
lock(_) -> not_supported.

-spec unlock(term()) -> ok.
unlock(_) -> ok.
