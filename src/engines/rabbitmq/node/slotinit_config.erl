%% Has the engine read the user's config files and variables, without starting it, and judges what
%% it has understood.
-module(slotinit_config).

-export([boot/0]).

-import(slotinit, [text/2]).

-define(OURS, "slotinit sets it").
-define(SHARED, "members that share a volume would share that path. Choose one outside the volume").

%% The engine's paths and variables.
-type context() :: #{atom() => term()}.
-type listener() :: #{protocol := plain | proxy | tls, port := inet:port_number()}.

%% The start script calls this in place of rabbit:boot/0. The verdict goes to a file beside this module.
-spec boot() -> no_return().
boot() ->
    Folder = filename:dirname(code:which(?MODULE)),
    {ok, Json} = file:read_file(filename:join(Folder, "settings.json")),
    _ = application:load(rabbit),
    {ok, Version} = application:get_key(rabbit, vsn),
    Verdict =
        try
            #{ok => check(rabbit_json:decode(Json))}
        catch
            throw:{refused, Why} -> #{error => Why};
            _:Reason -> #{error => text("the engine cannot read its settings: ~0tP", [Reason, 20])}
        end,
    Result = #{version => list_to_binary(Version), verdict => Verdict},
    ok = file:write_file(filename:join(Folder, "checked.json"), rabbit_json:encode(Result)),
    halt(0).

-spec check(#{binary() => term()}) -> #{listener := listener(), has_account := boolean(), default_user := binary()}.
check(#{<<"volume">> := Volume, <<"allows_classic">> := AllowsClassic}) ->
    Context = rabbit_env:get_context(),
    check_variables(Context, Volume),
    rabbit_env:context_to_code_path(Context),
    %% The engine unloads an application that it has loaded only for its schema, with its settings.
    [application:load(App) || App <- [ra, osiris, mnesia, rabbitmq_management]],
    rabbit_env:context_to_app_env_vars(Context),
    Folders = folders(),
    load(Context),
    Files = files(Context),
    Rules = rules(Folders, Volume, AllowsClassic),
    [refuse(Files, Words, Why) || {true, Words, Why} <- Rules],
    check_plugins(maps:get(enabled_plugins_file, Context)),
    lists:foreach(fun check_definitions/1, definition_files()),
    User = case rabbit_data_coercion:to_binary(env(default_user, <<"guest">>)) of <<"guest">> -> <<"admin">>; Name -> Name end,
    #{listener => listener(Files), has_account => has_account(Context), default_user => User}.

-spec env(atom(), term()) -> term().
env(Key, Default) -> application:get_env(rabbit, Key, Default).

-spec folders() -> [{ok, file:filename()} | undefined].
folders() -> [application:get_env(App, Key) || {App, Key} <- [{ra, data_dir}, {osiris, data_dir}, {mnesia, dir}]].

%% The variables come from the environment, or from rabbitmq-env.conf.
-spec check_variables(context(), binary()) -> [].
check_variables(#{var_origins := Origins, conf_env_file := File} = Context, Volume) ->
    IsGiven = fun(Key) -> maps:get(Key, Origins, default) =:= environment end,
    Ours = [{nodename, "NODENAME"}, {erlang_cookie, "ERLANG_COOKIE"}, {data_base_dir, "MNESIA_BASE"},
            {data_dir, "MNESIA_DIR"}, {quorum_queue_dir, "QUORUM_DIR"}, {stream_queue_dir, "STREAM_DIR"},
            {feature_flags_file, "FEATURE_FLAGS_FILE"}],
    Paths = [{log_base_dir, "LOG_BASE"}, {main_log_file, "LOGS"}, {pid_file, "PID_FILE"},
             {plugins_expand_dir, "PLUGINS_EXPAND_DIR"}, {enabled_plugins_file, "ENABLED_PLUGINS_FILE"}],
    Refuse = fun(Name, Why) -> refuse([File], ["RABBITMQ_" ++ Name, Name], Why) end,
    [Refuse(Name, ?OURS) || {Key, Name} <- Ours, IsGiven(Key)],
    [Refuse(Name, ?SHARED) || {Key, Name} <- Paths, IsGiven(Key), is_in(maps:get(Key, Context), Volume)],
    [Refuse("USE_LONGNAME", "the members have short names") || maps:get(nodename_type, Context) =:= longnames].

-spec is_in(term(), binary()) -> boolean().
is_in(Path, Volume) when is_list(Path); is_binary(Path) ->
    lists:prefix(filename:split(Volume), filename:split(unicode:characters_to_binary(Path)));
is_in(_, _) ->
    false.

%% The engine logs what is wrong with a file, and throws only a general word.
-spec load(context()) -> ok.
load(Context) ->
    Self = self(),
    Collect = fun(#{level := Level, msg := Message}, _) ->
        [Self ! {logged, Message} || Level =:= error],
        stop
    end,
    ok = logger:add_primary_filter(?MODULE, {Collect, none}),
    try
        rabbit_prelaunch_conf:setup(Context)
    catch
        throw:{error, Reason} ->
            Said = text("~ts", [lists:join(" ", logged() ++ [io_lib:format("(~0tP)", [Reason, 10])])]),
            Words = [string:trim(Word, both, ".") || Word <- string:lexemes(Said, " ,:'\"")],
            case find(files(Context), fun(Line) -> lists:member(key(Line), Words) end) of
                {Place, _} -> throw({refused, text("~ts: ~ts", [Place, Said])});
                none -> throw({refused, Said})
            end
    end.

-spec logged() -> [unicode:chardata()].
logged() ->
    receive
        {logged, {string, Text}} -> [string:trim(Text) | logged()];
        {logged, {report, Report}} -> [io_lib:format("~0tP", [Report, 10]) | logged()];
        {logged, {Format, Values}} -> [string:trim(io_lib:format(Format, Values)) | logged()]
    after 0 -> []
    end.

%% Each rule has whether it is broken, the names of its setting in either format, and the reason.
-spec rules([{ok, file:filename()} | undefined], binary(), boolean()) -> [{boolean(), [string()], string()}].
rules([Raft, Streams, Mnesia], Volume, AllowsClassic) ->
    [NewRaft, NewStreams, NewMnesia] = folders(),
    Backend = proplists:get_value(peer_discovery_backend, env(cluster_formation, []), rabbit_peer_discovery_classic_config),
    Log = env(log, []),
    Outputs = [proplists:get_value(file, Log, []) | [Output || {_, Output} <- proplists:get_value(categories, Log, [])]],
    LogFiles = [proplists:get_value(file, Output) || Output <- Outputs],
    Forms = "slotinit forms the cluster",
    Seat = "the data must be in the member's seat",
    [
        {NewRaft =/= Raft, ["raft.data_dir", "data_dir"], Seat},
        {application:get_env(ra, wal_data_dir) =/= undefined, ["wal_data_dir"], Seat},
        {NewStreams =/= Streams, ["stream.data_dir", "data_dir"], Seat},
        {NewMnesia =/= Mnesia, ["dir"], Seat},
        {Backend =/= rabbit_peer_discovery_classic_config,
            ["cluster_formation.peer_discovery_backend", "peer_discovery_backend"], Forms},
        {not lists:member(env(cluster_nodes, []), [[], {[], disc}]),
            ["cluster_formation.classic_config.nodes", "cluster_nodes"], Forms},
        {application:get_env(ra, wal_sync_method) =:= {ok, none}, ["wal_sync_method"],
            "confirmed messages could be lost"},
        {lists:member(env(default_queue_type, none), [classic, <<"classic">>, rabbit_classic_queue])
            andalso not AllowsClassic, ["default_queue_type"],
            "a classic queue is lost with one disk. To accept that, set RABBITMQ_ALLOW_UNSAFE=yes"},
        {is_in(env(log_root, none), Volume), ["log.dir", "log_root"], ?SHARED},
        {lists:any(fun(File) -> is_in(File, Volume) end, LogFiles), ["log.file", "file"], ?SHARED}
    ].

%% The engine reads its plugins' list and the definitions only in the middle of its boot, where a
%% failure would look like damaged data.
-spec check_plugins(file:filename()) -> ok.
check_plugins(File) ->
    case file:consult(File) of
        {error, {Line, _, _}} ->
            throw({refused, text("~ts, line ~b: write a list like `[one, two].`, with its full stop", [File, Line])});
        _ ->
            ok
    end.

-spec definition_files() -> [file:filename()].
definition_files() ->
    Paths = [rabbit_definitions_import_local_filesystem:location(),
             application:get_env(rabbitmq_management, load_definitions, none)],
    Expand = fun(Path) ->
        case file:list_dir(Path) of
            {ok, Names} -> [filename:join(Path, Name) || Name <- Names];
            {error, _} -> [Path]
        end
    end,
    lists:flatmap(Expand, [Path || Path <- Paths, not is_atom(Path)]).

%% The error never quotes the file, which can hold passwords.
-spec check_definitions(file:filename()) -> ok.
check_definitions(File) ->
    Json = case file:read_file(File) of
        {ok, Bytes} -> Bytes;
        {error, Why} -> throw({refused, text("cannot read the definitions in ~ts: ~s", [File, file:format_error(Why)])})
    end,
    case thoas:decode(Json) of
        {ok, _} ->
            ok;
        {error, Error} ->
            Offset = case Error of
                {unexpected_byte, _, Position} -> Position;
                _ -> byte_size(Json)
            end,
            Line = length(binary:split(binary:part(Json, 0, Offset), <<"\n">>, [global])),
            throw({refused, text("~ts, line ~b: the definitions must be JSON, in UTF-8 without a byte order mark", [File, Line])})
    end.

%% The port on which clients from the network are served. A task's address is new at each start, so
%% only a listener on every address will do.
-spec listener([file:filename()]) -> listener().
listener(Files) ->
    Plain = case env(proxy_protocol, false) of true -> proxy; false -> plain end,
    All = [{Plain, It} || It <- env(tcp_listeners, [])] ++ [{tls, It} || It <- env(ssl_listeners, [])],
    case [#{protocol => Protocol, port => Port} || {Protocol, It} <- All, Port <- public_port(It)] of
        [First | _] -> First;
        [] -> refuse(Files, ["RABBITMQ_NODE_IP_ADDRESS", "listeners.tcp", "tcp_listeners", "NODE_IP_ADDRESS"],
                     "no client on the network could connect. Give a port without an address")
    end.

-spec public_port(inet:port_number() | tuple()) -> [inet:port_number()].
public_port(Port) when is_integer(Port) -> [Port];
public_port(Listener) ->
    Any = ["auto", "0.0.0.0", "::", {0, 0, 0, 0}, {0, 0, 0, 0, 0, 0, 0, 0}],
    [element(2, Listener) || lists:member(element(1, Listener), Any)].

-spec has_account(context()) -> boolean().
has_account(Context) ->
    env(default_pass, <<"guest">>) =/= <<"guest">> orelse
        maps:get(default_pass, Context) =/= undefined orelse
        rabbit_definitions:has_configured_definitions_to_load().

-spec files(context()) -> [file:filename()].
files(#{main_config_file := Main, advanced_config_file := Advanced, additional_config_files := More} = Context) ->
    Pattern = case filelib:is_dir(More) of true -> filename:join(More, "*"); false -> More end,
    [Main, Main ++ ".conf", Main ++ ".config", Advanced, maps:get(conf_env_file, Context) | filelib:wildcard(Pattern)].

%% The engine keeps no note of where a setting came from, so its line is looked up by name.
-spec refuse([file:filename()], [string()], string()) -> no_return().
refuse(Files, Names, Why) ->
    Pattern = ["(^|[\\s{.])(", lists:join("|", [["\\Q", Name, "\\E"] || Name <- Names]), ")[\\s=,.]"],
    case find(Files, fun(Line) -> re:run(Line, Pattern, [{capture, first, binary}]) =/= nomatch end) of
        {Place, Line} ->
            {match, [Name]} = re:run(Line, Pattern, [{capture, [2], binary}]),
            throw({refused, text("~ts: remove ~ts: ~ts", [Place, Name, Why])});
        none ->
            throw({refused, text("unset ~ts: ~ts", [hd(Names), Why])})
    end.

%% The first line that fits and is no comment, with its place.
-spec find([file:filename()], fun((binary()) -> boolean())) -> {binary(), binary()} | none.
find(Files, Fits) ->
    Found = [
        {text("~ts, line ~b", [File, Number]), Line}
     || File <- Files,
        {ok, Text} <- [file:read_file(File)],
        {Number, Line} <- lists:enumerate(binary:split(Text, <<"\n">>, [global])),
        re:run(Line, "^\\s*([#%]|$)", [{capture, none}]) =:= nomatch,
        Fits(Line)
    ],
    case Found of [First | _] -> First; [] -> none end.

-spec key(binary()) -> binary().
key(Line) ->
    {match, [Key]} = re:run(Line, "^\\s*([^\\s=]*)", [{capture, [1], binary}]),
    Key.
