%% Boots a RabbitMQ node, and brings it up to date.
-module(slotinit).

-export([boot/0]).
%% For the other modules.
-export([setting/1, beside/1, text/2, is_majority/2, attempt/1, let_clients_in/0, is_synced/0, await_boot/0,
         end_node/1]).
%% For operators, through `rabbitmqctl eval`.
-export([convert/0, give_up/2]).

-define(RETRY_MS, 500).
-define(REMIND_MS, 15000).
-define(TLS_PORT, 5671).
-define(TICK_SECONDS, 10).

-spec convert() -> [binary()].
convert() -> slotinit_classic:convert().

-spec give_up(binary(), binary()) -> binary().
give_up(VHost, Name) -> slotinit_removal:give_up(VHost, Name).

%% The start script calls this in place of rabbit:boot/0.
-spec boot() -> ok.
boot() ->
    {ok, Json} = file:read_file(beside("settings.json")),
    persistent_term:put({?MODULE, settings}, rabbit_json:decode(Json)),
    _ = application:load(rabbit),
    shorten_tick_time(),
    %% This reads the user's config files.
    {ok, _} = application:ensure_all_started(rabbitmq_prelaunch, transient),
    Start = setting(start),
    configure(Start),
    slotinit_dets:repair_all(),
    slotinit_names:restore_all(),
    slotinit_control:start(),
    slotinit_global:start(),
    slotinit_lost_write:start(),
    _ = spawn(fun() -> come_up(Start) end),
    rabbit:boot().

-spec setting(atom()) -> term().
setting(Name) -> maps:get(atom_to_binary(Name), persistent_term:get({?MODULE, settings})).

-spec beside(string()) -> file:filename().
beside(Name) -> filename:join(filename:dirname(code:which(?MODULE)), Name).

-spec text(io:format(), [term()]) -> binary().
text(Format, Values) -> unicode:characters_to_binary(io_lib:format(Format, Values)).

%% Whether more than half of All are among Some.
-spec is_majority([node()], [node()]) -> boolean().
is_majority(Some, All) -> 2 * length([Node || Node <- All, lists:member(Node, Some)]) > length(All).

-spec set(atom(), term()) -> ok.
set(Key, Value) -> application:set_env(rabbit, Key, Value, [{persistent, true}]).

-spec set_default(atom(), term()) -> ok.
set_default(Key, Value) -> set(Key, application:get_env(rabbit, Key, Value)).

%% A channel that has published to a queue's leader on a dead host waits until Erlang gives that node
%% up, which takes a minute by default. The user's config files are read later, and so win.
-spec shorten_tick_time() -> [ok].
shorten_tick_time() ->
    Given = lists:append([Words || {kernel, Words} <- init:get_arguments()]),
    [application:set_env(kernel, net_ticktime, ?TICK_SECONDS) || not lists:member("net_ticktime", Given)].

-spec configure(binary()) -> ok.
configure(Start) ->
    set_default(default_queue_type, rabbit_quorum_queue),
    %% A client may then declare a queue as classic after it has been converted.
    set_default(quorum_relaxed_checks_on_redeclaration, true),
    set_default(default_policies, slotinit_classic:default_policies()),
    %% No cluster is this large, so a new queue gets a replica on every member.
    set(quorum_cluster_size, 999),
    %% Otherwise a virtual host whose message store has crashed stays down, on a node that seems well.
    set(vhost_restart_strategy, stop_node),
    [offer_tls() || has_room_for_tls()],
    case Start of
        <<"bootstrap">> ->
            set_account(),
            shut_clients_out();
        <<"recover">> ->
            lock_account(),
            shut_clients_out();
        <<"join">> ->
            lock_account(),
            set(cluster_formation, slotinit_discovery:config());
        <<"resume">> ->
            lock_account()
    end.

%% The user's own settings for TLS hold, and so does any other use of its port.
-spec has_room_for_tls() -> boolean().
has_room_for_tls() ->
    Given = fun(Key) -> application:get_env(rabbit, Key, []) end,
    Ports = [case Listener of {_, Port} -> Port; Port -> Port end || Listener <- Given(tcp_listeners)],
    case Given(ssl_listeners) ++ Given(ssl_options) =:= [] andalso not lists:member(?TLS_PORT, Ports)
        andalso gen_tcp:listen(?TLS_PORT, [{reuseaddr, true}]) of
        {ok, Socket} -> gen_tcp:close(Socket) =:= ok;
        _ -> false
    end.

-spec offer_tls() -> ok.
offer_tls() ->
    File = binary_to_list(setting(certificate)),
    set(ssl_options, [{certfile, File}, {keyfile, File}, {verify, verify_none}, {fail_if_no_peer_cert, false}]),
    set(ssl_listeners, [?TLS_PORT]).

%% The server's own variable for a first password garbles any letter beyond ASCII.
-spec set_account() -> [ok].
set_account() ->
    case application:get_env(rabbit, default_user) of
        {ok, <<"guest">>} -> [set(default_user, <<"admin">>) || setting(default_pass) =/= null];
        _ -> ok
    end,
    Given = [{Key, setting(Key)} || Key <- [default_user, default_pass, default_vhost]],
    [set(Key, Value) || {Key, Value} <- Given, Value =/= null].

%% A node that finds its database empty makes the default account. Only a founder's may be usable.
-spec lock_account() -> ok.
lock_account() -> set(default_pass, base64:encode(crypto:strong_rand_bytes(24))).

%% Without a backend, nobody can log in by any protocol.
-spec shut_clients_out() -> ok.
shut_clients_out() ->
    persistent_term:put({?MODULE, backends}, application:get_env(rabbit, auth_backends)),
    set(auth_backends, []).

-spec let_clients_in() -> ok.
let_clients_in() ->
    case persistent_term:get({?MODULE, backends}, undefined) of
        {ok, Backends} -> set(auth_backends, Backends);
        undefined -> ok
    end.

-spec come_up(binary()) -> ok.
come_up(Start) ->
    %% The node waits for its old majority in the middle of its boot.
    [persist(fun rabbit_khepri:force_shrink_member_to_current_member/0) || Start =:= <<"recover">>],
    await_boot(),
    [persist(fun found/0) || Start =:= <<"bootstrap">>],
    slotinit_watchdog:start(),
    case Start of
        <<"bootstrap">> -> persist(fun slotinit_classic:convert_definitions/0);
        _ -> persist(fun slotinit_classic:keep_existing_types/0)
    end,
    [persist(fun slotinit_removal:recover/0) || Start =:= <<"recover">>],
    persist(fun slotinit_classic:set_defaults/0),
    Since = erlang:monotonic_time(millisecond),
    persist(fun() -> slotinit_replicas:catch_up(Since) end),
    persistent_term:put({?MODULE, synced}, true).

-spec is_synced() -> boolean().
is_synced() -> persistent_term:get({?MODULE, synced}, false).

-spec await_boot() -> ok.
await_boot() ->
    case rabbit:is_booted() of
        true -> ok;
        false -> timer:sleep(100), await_boot()
    end.

%% The engine makes no default account where it has definitions to load.
-spec found() -> ok.
found() ->
    ok = rabbit_feature_flags:enable(khepri_db),
    {ok, User} = application:get_env(rabbit, default_user),
    {ok, VHost} = application:get_env(rabbit, default_vhost),
    case setting(default_pass) =:= null orelse rabbit_auth_backend_internal:exists(User) of
        true ->
            ok;
        false ->
            All = <<".*">>,
            ok = rabbit_definitions:import_raw(rabbit_json:encode(#{
                users => [#{name => User, password => setting(default_pass), tags => [administrator]}],
                vhosts => [#{name => VHost} || not rabbit_vhost:exists(VHost)],
                permissions => [#{user => User, vhost => VHost, configure => All, write => All, read => All}]
            }))
    end.

%% Repeats a step until it succeeds, and says from time to time what it waits for.
-spec persist(fun(() -> term())) -> ok.
persist(Step) -> persist(Step, erlang:monotonic_time(millisecond)).

-spec persist(fun(() -> term()), integer()) -> ok.
persist(Step, Said) ->
    case attempt(Step) of
        {ok, _} ->
            ok;
        {error, Why} ->
            timer:sleep(?RETRY_MS),
            case erlang:monotonic_time(millisecond) of
                Now when Now - Said >= ?REMIND_MS ->
                    logger:warning("slotinit: this node is not ready yet: ~ts", [Why]),
                    persist(Step, Now);
                _ ->
                    persist(Step, Said)
            end
    end.

%% A step gives its own reason by throwing {refused, Text}. The arguments of a call that has crashed
%% are left out, since they could hold a password.
-spec attempt(fun(() -> Result)) -> {ok, Result} | {error, binary()}.
attempt(Step) ->
    try
        {ok, Step()}
    catch
        throw:{refused, Why} -> {error, Why};
        _:Reason:Stack ->
            Calls = [{Module, Function} || {Module, Function, _, _} <- lists:sublist(Stack, 2)],
            {error, text("~0tP in ~0tp", [Reason, 20, Calls])}
    end.

%% The agent then starts the node again.
-spec end_node(unicode:chardata()) -> no_return().
end_node(Why) ->
    io:format(standard_error, "slotinit: ~ts~n", [Why]),
    halt(1).
