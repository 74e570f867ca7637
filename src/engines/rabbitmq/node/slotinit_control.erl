%% Answers slotinit on a Unix socket. Each call of rabbitmqctl would start an Erlang VM instead.
-module(slotinit_control).

-export([start/0]).

-import(slotinit, [attempt/1, is_majority/2]).

%% What the probe sends in place of AMQP's protocol header.
-define(PROBE, <<"slotinit">>).
-define(RETRY_MS, 500).
-define(NOTES, slotinit_passwords).
-define(ACTOR, <<"slotinit">>).
%% A node that stops waits this long until each queue can do without it.
-define(SPARE_MS, 5000).

-spec start() -> ok.
start() ->
    _ = spawn(fun listen/0),
    ok = logger:add_primary_filter(?MODULE, {fun hide_probe/2, none}).

-spec listen() -> no_return().
listen() ->
    Path = slotinit:beside("control.sock"),
    _ = file:delete(Path),
    Options = [{ifaddr, {local, Path}}, binary, {packet, line}, {buffer, 131072}, {active, false}],
    {ok, Listener} = gen_tcp:listen(0, Options),
    accept(Listener).

%% Each process serves one request, so that a long one does not hold up the probe.
-spec accept(gen_tcp:socket()) -> no_return().
accept(Listener) ->
    case gen_tcp:accept(Listener) of
        {ok, Socket} -> spawn(fun() -> serve(Socket) end);
        {error, _} -> timer:sleep(?RETRY_MS)
    end,
    accept(Listener).

-spec serve(gen_tcp:socket()) -> ok.
serve(Socket) ->
    Reply = attempt(fun() ->
        {ok, Line} = gen_tcp:recv(Socket, 0, 5000),
        answer(rabbit_json:decode(Line))
    end),
    _ = gen_tcp:send(Socket, rabbit_json:encode(maps:from_list([Reply]))),
    gen_tcp:close(Socket).

-spec answer(#{binary() => term()}) -> term().
answer(#{<<"ask">> := <<"state">>}) ->
    state();
answer(#{<<"ask">> := <<"open">>}) ->
    slotinit:let_clients_in();
answer(#{<<"ask">> := <<"spare">>, <<"node">> := Node}) ->
    slotinit_removal:check(binary_to_atom(Node));
answer(#{<<"ask">> := <<"forget">>, <<"node">> := Node}) ->
    alone(forget, fun() -> slotinit_removal:forget(binary_to_atom(Node)) end);
answer(#{<<"ask">> := <<"upkeep">>, <<"is_coordinator">> := IsCoordinator, <<"is_settled">> := IsSettled}) ->
    alone(upkeep, fun() -> upkeep(IsCoordinator, IsSettled) end);
answer(#{<<"ask">> := <<"drain">>}) ->
    drain();
answer(#{<<"ask">> := <<"note">>, <<"account">> := Account}) ->
    maps:get(Account, notes(), null);
answer(#{<<"ask">> := <<"keep_note">>, <<"account">> := Account, <<"note">> := Note}) ->
    ok = rabbit_runtime_parameters:set_global(?NOTES, maps:put(Account, Note, notes()), ?ACTOR);
answer(#{<<"ask">> := <<"set_password">>, <<"account">> := Account, <<"password">> := Password}) ->
    rabbit_auth_backend_internal:exists(Account) andalso
        ok =:= rabbit_auth_backend_internal:change_password(Account, Password, ?ACTOR);
answer(#{<<"ask">> := <<"export">>}) ->
    rabbit_definitions:all_definitions();
answer(#{<<"ask">> := <<"import">>, <<"path">> := Path}) ->
    {ok, Json} = file:read_file(Path),
    alone(import, fun() -> ok = rabbit_definitions:import_raw(Json) end).

%% An import of definitions can turn the map into a list of pairs.
-spec notes() -> #{binary() => binary()}.
notes() ->
    case rabbit_runtime_parameters:value_global(?NOTES) of
        not_found -> #{};
        Notes -> rabbit_data_coercion:to_map(Notes)
    end.

%% Without a majority nobody can take over, and each step would only run into its time-out.
-spec drain() -> [ok].
drain() ->
    {Members, Reachable} = {members(), [node() | nodes()]},
    CanBeSpared = is_majority(nodes(), Members),
    [rabbit_upgrade_preparation:await_online_quorum_plus_one(?SPARE_MS) || CanBeSpared],
    [ok = rabbit_maintenance:drain() || is_majority(Reachable, Members)].

%% A request that slotinit has stopped waiting for goes on, and its repeat must not overtake it.
-spec alone(atom(), fun(() -> Result)) -> Result.
alone(Job, Work) ->
    case global:trans({{?MODULE, Job}, self()}, Work, [node()], 0) of
        aborted -> throw({refused, <<"its last attempt is still under way">>});
        Result -> Result
    end.

%% It reads only this node's own tables, so that a peer that hangs cannot delay it.
-spec state() -> #{serves | is_clustered | synced => boolean()}.
state() ->
    IsUp = rabbit:is_booted() andalso rabbit:is_serving(),
    Members = case IsUp of true -> members(); false -> [] end,
    #{
        serves => is_majority([node() | nodes()], Members),
        is_clustered => length(Members) > 1,
        synced => slotinit:is_synced()
    }.

-spec members() -> [node()].
members() ->
    case ra_leaderboard:lookup_members(rabbit_khepri:get_ra_cluster_name()) of
        undefined -> [];
        Servers -> [Node || {_, Node} <- Servers]
    end.

-spec upkeep(boolean(), boolean()) -> [slotinit_risks:risk()].
upkeep(IsCoordinator, IsSettled) ->
    [slotinit_classic:set_defaults() || IsCoordinator],
    [enable_feature_flags() || IsCoordinator, IsSettled],
    Lacking = slotinit_replicas:grow(),
    [slotinit_removal:drop_non_members() || IsCoordinator],
    slotinit_risks:list(Lacking).

%% The next series may refuse to start unless all of this one's flags are on.
-spec enable_feature_flags() -> ok.
enable_feature_flags() ->
    case maps:keys(rabbit_feature_flags:list(disabled, stable)) of
        [] -> ok;
        Flags -> ok = rabbit_feature_flags:enable(Flags)
    end.

%% The engine would log two lines for each probe. The first names only the connection, which comes
%% from the address that it goes to.
-spec hide_probe(logger:log_event(), none) -> stop | ignore.
hide_probe(#{msg := {"accepting AMQP connection" ++ _, [_ | _] = Values}}, _) ->
    case re:run(lists:last(Values), "^(.+):[0-9]+ -> \\1:[0-9]+$", [{capture, none}]) of
        match -> stop;
        nomatch -> ignore
    end;
hide_probe(#{msg := {Format, Values}}, _) when is_list(Format), is_list(Values) ->
    case lists:member(?PROBE, Values) orelse lists:member({bad_header, ?PROBE}, Values) of
        true -> stop;
        false -> ignore
    end;
hide_probe(_, _) ->
    ignore.
